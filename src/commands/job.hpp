#pragma once

#include <future>

#include "commands/commands.hpp"
#include "commands/task_spec.hpp"
#include "run/run_folder.hpp"
#include "train/step_queue.hpp"

namespace keel::commands {

/// A whole config, read and checked.
struct Settings {
  explicit Settings(Config unread);

  /// Whether the key says where data or weights come from, which may change while the job stays the same.
  [[nodiscard]] bool is_source(const std::string& key) const;

  Config config;
  const TaskSpec* spec;
  TaskBuilder build_task;
  train::TrainConfig train;
  guards::GuardConfig guards;
};

/// Settings put to work on this machine: a device and a model, but no data yet.
struct Job {
  enum class Weights {
    initialized,
    unset,       ///< For a caller who loads them.
    shapes_only  ///< On the meta device.
  };

  Job(Settings given, const RuntimeOptions& options, Weights weights = Weights::initialized);

  /// Under LoRA, loads the frozen weights that a run or a crash bundle holds.
  void load_base(const fs::path& folder) const;

  Settings settings;
  Runtime runtime;
  std::unique_ptr<train::Task> task;
};

/// A job with its data and its optimizer, for taking steps outside a run.
struct StepRunner {
  StepRunner(Settings settings, const RuntimeOptions& options);

  /// Waits for the result.
  train::StepResult run(int64_t number, const nn::Batch& host_batch);
  train::StepResult run(int64_t number) { return run(number, step.host_batch(number)); }

  Job job;
  train::Step step;
  train::StepQueue queue;
};

/// The config.yaml of a run or a crash bundle.
Config config_as_stored(const fs::path& folder);
/// The same, using the task's copies that lie beside it.
Config stored_config(const fs::path& folder, const Strings& overrides);

/// Loads a checkpoint's weights without their checksum. If it returns false, the checked reading will say why.
bool load_unchecked(const fs::path& checkpoint, const nn::TensorMap& targets);

/// `which` checkpoint of `run`, with "best" as its task means it.
std::string checkpoint_of_task(const run::RunFolder& run, const std::string& which);

/// A run's model, with its weights loaded.
struct TrainedModel {
  /// Runs before the weights are loaded, while their checksum is computed. It may overwrite them.
  using WarmUp = std::function<void(const Job&)>;

  /// With Weights::shapes_only they are not loaded, but left in `weights`.
  TrainedModel(const ModelChoice& choice, const RuntimeOptions& options, Job::Weights how = Job::Weights::unset,
               const WarmUp& warm_up = {});

  /// For a task's own commands. Throws an InputError if the run is of another task.
  template <typename OwnTask>
  [[nodiscard]] const OwnTask& task_as(const TaskSpec& own) const {
    require(job.settings.spec == &own, run.path().string(), " is ", job.settings.spec->title,
            ", and this command takes ", own.title);
    const auto* task = dynamic_cast<const OwnTask*>(job.task.get());
    require(task != nullptr, run.path().string(), " is of a model.family that this command or option does not take");
    return *task;
  }

  run::RunFolder run;
  Job job;
  nn::LazyTensors weights;  ///< As stored, with LoRA's base.
  int64_t step = 0;
  std::string data_fingerprint;

 private:
  TrainedModel(const ModelChoice& choice, const RuntimeOptions& options, Job::Weights how, const WarmUp& warm_up,
               std::future<run::TrainState> stored);
};

/// The names of the files that the task of a run may have written.
Strings task_files(const fs::path& run);
/// Removes what an earlier run left in the writer's folder.
void clear_run(run::RunWriter& writer);

}  // namespace keel::commands
