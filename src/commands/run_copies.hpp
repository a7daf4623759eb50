#pragma once

#include "commands/job.hpp"

// A run keeps copies of its table or its tokenizer, so that it can be moved away from them.
namespace keel::commands {

/// Overrides that name the run's copy of each file that `settings` names and that does not exist. Each is logged.
Strings copies_of_missing_files(const Settings& settings, const fs::path& run);

/// Makes the config of `run` name the copies that lie beside it, and an import's its own weights, whatever lies at the
/// paths that it was written with. Keys that are overridden stay.
void use_files_beside(Config& config, const fs::path& run);

}  // namespace keel::commands
