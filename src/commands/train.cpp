#include <cmath>
#include <iostream>

#include "commands/launched.hpp"
#include "commands/resume.hpp"
#include "commands/starting_weights.hpp"
#include "commands/training_settings.hpp"
#include "core/log.hpp"
#include "train/trainer.hpp"

namespace keel::commands {
namespace {

/// runs/NAME, runs/NAME-2, and so on: the first that is free, or the last that is not.
fs::path default_folder(const TrainCommand& command) {
  const auto numbered = [&](int number) {
    return fs::path("runs") / (command.config.stem().string() + (number > 1 ? concat("-", number) : ""));
  };
  int free = 1;
  while (fs::exists(numbered(free))) ++free;
  return numbered((command.resume || command.resume_if_exists || command.overwrite) && free > 1 ? free - 1 : free);
}

/// With `out` set, and `resume` saying whether any of the flags leads to resuming it.
TrainCommand with_folder(TrainCommand command) {
  command.resume |= !command.resume_from.empty();
  if (command.out.empty()) command.out = default_folder(command);
  command.resume |= command.resume_if_exists && run::RunFolder::is_run(command.out);
  return command;
}

void require_usable(const fs::path& out, const TrainCommand& command) {
  if (run::RunFolder::is_run(out)) {
    require(command.resume || command.overwrite, out.string(),
            " already holds a run. Go on with --resume, replace it with --overwrite, or choose another --out");
    return;
  }
  require(!command.resume, "there is no run to resume in ", out.string());
  run::RunFolder::require_unused(out);
}

/// Returns whether the job reads a run's copy of a file, such as its tokenizer, from the run that it replaces.
bool check_inputs_outlive(const fs::path& replaced, const Settings& settings) {
  bool reads_copy = false;
  const std::vector<fs::path> doomed = run::RunFolder(replaced).own_files(task_files(replaced));
  for (const std::string& key : settings.spec->source_keys) {
    const auto copy = std::ranges::find(settings.spec->files, key, &StoredFile::key);
    for (const fs::path& input : Config(settings.config).paths(key)) {
      if (copy != settings.spec->files.end() && lies_in(replaced / copy->name, input) && lies_in(input, replaced)) {
        reads_copy = true;
        continue;
      }
      settings.config.check(
          std::ranges::none_of(doomed, std::bind_front(lies_in, input)), key,
          concat("--overwrite would remove ", input.string(), ". Move it out of the run, or choose another --out"));
    }
  }
  return reads_copy;
}

/// The new run's copies are made before the old ones go.
void replace_run_keeping_copies(run::RunWriter& writer, const train::Task& task) {
  const fs::path& run = writer.folder().path();
  const StagedPath copies(run / "copies");
  make_folders(copies.path());
  task.write_files(copies.path());
  clear_run(writer);
  for (const fs::path& file : std::vector<fs::path>(fs::directory_iterator(copies.path()), {}))
    fs::rename(file, run / file.filename());
}

int64_t first_profiled_step(const TrainCommand& command, const train::Training& training) {
  const int64_t first = training.start ? training.start->progress.step + 1 : 1;
  const int64_t last = std::min(training.train.steps, training.stop_after.value_or(training.train.steps));
  const int64_t step = command.profile_step.value_or(std::max(first, std::min(first + 3, last)));
  require(first <= step && step <= last, "cannot profile step ", step, ": this run goes from step ", first, " to step ",
          last);
  return step;
}

void turn_epochs_into_steps(Settings& settings, int64_t epoch_rows) {
  train::TrainConfig& train = settings.train;
  if (train.epochs == 0 && train.max_epochs == 0) return;
  settings.config.check(epoch_rows > 0, train.epochs > 0 ? "train.epochs" : "train.max_epochs",
                        "this task counts in train.steps");
  const auto steps_of = [&](double epochs) {
    return std::ceil(epochs * static_cast<double>(epoch_rows) / static_cast<double>(train.rows_per_step()));
  };
  if (train.epochs > 0) {
    settings.config.check(steps_of(train.epochs) <= INT32_MAX, "train.epochs", "that is more than 2^31 steps");
    train.steps = static_cast<int64_t>(steps_of(train.epochs));
    settings.config.resolve_as("train.steps", {std::to_string(train.steps)});
  } else {  // The rate needs time to warm up and to decay.
    const auto most = static_cast<int64_t>(steps_of(static_cast<double>(train.max_epochs)));
    train.steps = std::min(train.steps, std::max(most, 2 * train.schedule.warmup_steps));
  }
  if (Config(settings.config).integer("train.decay_steps", 0, 0) == 0) train.schedule.decay_steps = train.steps;
}

train::Training prepare_training(const TrainCommand& command, Job& job, distributed::ProcessGroup& group) {
  log::info(job.runtime.describe());
  const std::string data_fingerprint = job.task->load_data();
  turn_epochs_into_steps(job.settings, job.task->epoch_rows());
  train::Training training{
      *job.task,       job.runtime, job.settings.train, job.settings.guards, job.settings.config.resolved_yaml(),
      data_fingerprint};
  for (const StoredFile& file : job.settings.spec->files) {
    if (file.is_bundled) training.bundled_files.push_back(file.name);
  }
  training.bundled_files.emplace_back(run::kBaseFolder);
  training.loss_settings = loss_settings(job.settings);
  training.stop_after = command.stop_after;
  training.injections = command.injections;
  training.group = &group;
  train::check_before_training(training);
  connect_ranks(job, training);
  return training;
}

int train_and_write(const TrainCommand& command, TrainingSettings given, const RuntimeOptions& options,
                    distributed::ProcessGroup& group) {
  const fs::path& out = command.out;
  Settings& settings = given.settings;
  require_usable(out, command);
  // The run would replace, or in time prune, the weights that it starts from.
  const auto require_outside = [&](const Config& config, const fs::path& weights) {
    config.check(weights.empty() || !lies_in(weights, out), "train.init_from",
                 concat("these weights lie in ", out.string(), " itself. Train into another --out"));
  };
  require_outside(settings.config, settings.train.init_from);
  const bool replaces = command.overwrite && !command.resume && run::RunFolder::is_run(out);
  const bool reads_copy = replaces && check_inputs_outlive(out, settings);
  std::optional<run::RunWriter> writer;
  if (command.resume) {
    writer.emplace(out);
    compare_with_stored(settings, writer->folder());
  }

  Job job(std::move(settings), options, Job::Weights::unset);
  train::Training training = prepare_training(command, job, group);
  if (writer) choose_checkpoint(command.resume_from, job.settings, writer->folder(), training);
  if (training.start) job.load_base(out);
  const StartingWeights starting = training.start ? StartingWeights() : set_starting_weights(job, given.earlier_run);
  if (replaces) require_outside(job.settings.config, starting.whole);
  add_trained_tokens(job, training);
  if (command.profile || command.profile_step) training.profile_step = first_profiled_step(command, training);
  if (!writer) {
    require_usable(out, command);  // Another run may have taken the folder while the data was being read.
    writer.emplace(out);
    if (reads_copy) {
      replace_run_keeping_copies(*writer, *job.task);
    } else if (command.overwrite) {
      clear_run(*writer);
    }
  }
  writer->follow();
  job.task->write_files(writer->folder().path());
  keep_starting_weights(job, starting, writer->folder().path());
  const train::TrainingEnd end = train::train(std::move(training), &*writer);
  if (const auto finish = job.settings.spec->after_training; end.complete && finish != nullptr)
    finish(writer->folder().path(), options);
  if (end.complete && command.show_samples) job.task->show_samples(job.runtime, writer->folder().path(), std::cout);
  return end.exit_code;
}

}  // namespace

int execute(const TrainCommand& command, const RuntimeOptions& options) {
  const TrainCommand resolved = with_folder(command);
  const TrainingSettings given = read_training_settings(resolved);
  return as_rank(given.settings, options, [&](distributed::ProcessGroup& group, const RuntimeOptions& own_options) {
    if (group.is_first()) return train_and_write(resolved, given, own_options, group);
    Job job(given.settings, own_options, Job::Weights::unset);  // Rank 0 sends them.
    train::Training training = prepare_training(command, job, group);
    add_trained_tokens(job, training);
    return train::train(std::move(training), nullptr).exit_code;
  });
}

}  // namespace keel::commands
