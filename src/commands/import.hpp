#pragma once

#include "commands/job.hpp"

namespace keel::commands {

/// What a task's import_model() builds: a model of the right shapes without weights, and then its run.
struct Import {
  /// `fine_tuning` is the run's config. The published model's `settings` and then the user's go on top of it.
  Import(const ImportCommand& given, const char* fine_tuning, const Strings& settings);

  /// Writes the run, with `files` by name and with `weights` as the checkpoint of step 0, whose folder it returns.
  fs::path write(const nn::LazyTensors& weights, const std::map<std::string, std::string>& files = {});

  const ImportCommand& command;
  Job job;
};

}  // namespace keel::commands
