#pragma once

#include "distributed/process_group.hpp"
#include "run/run_folder.hpp"
#include "train/config.hpp"
#include "train/task.hpp"

namespace keel::train {

struct Training {
  Task& task;
  const Runtime& runtime;
  TrainConfig train;
  guards::GuardConfig guards;
  std::string config_yaml;
  std::string data_fingerprint;
  Strings bundled_files;  ///< The task's files in the run's folder that a crash bundle needs.

  std::string loss_settings;  ///< See run::Progress.

  std::optional<run::TrainState> start;  ///< None for a new model.
  fs::path start_folder;                 ///< Where `start` lies, or in a crash bundle would.
  run::LaterSteps later_steps = run::LaterSteps::drop;
  std::optional<int64_t> stop_after;
  std::vector<std::string> injections;

  /// A replay evaluates and checkpoints nothing on the way, and takes `replayed_batch` from `replayed_step` on.
  bool is_replay = false;
  nn::Batch replayed_batch;
  int64_t replayed_step = 0;
  run::Rollbacks replayed_rollbacks;
  std::optional<int64_t> micro_batch_rows;  ///< If not train.batch_size.
  std::optional<int64_t> profile_step;      ///< The first of the steps to trace.

  /// Connected, if it is launched. The weights, `start` and `profile_step` of rank 0 count for all ranks.
  distributed::ProcessGroup* group = &distributed::ProcessGroup::alone();
};

struct TrainingEnd {
  int exit_code = 0;
  bool complete = false;  ///< All steps are done and validated, or train.patience has run out.
};

/// Trains to the last step, or to a request to stop. When a guard or the device ends the run, it writes a crash bundle
/// and throws an Error that names the cause, the step and the bundle. `run` is null on all ranks but the first. A
/// launched group is left in the end, or its processes are ended by ProcessGroup::raise().
TrainingEnd train(Training training, run::RunWriter* run);

/// What can be checked before the run's folder is touched: the injections, and that there is memory for the model.
void check_before_training(const Training& training);

}  // namespace keel::train
