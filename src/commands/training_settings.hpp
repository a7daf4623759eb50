#pragma once

#include "commands/job.hpp"

namespace keel::commands {

/// What `keel train` was given, completed from the runs that it builds on.
struct TrainingSettings {
  Settings settings;
  /// A run that has started from this train.init_from before, and so keeps the weights that were meant; or empty.
  fs::path earlier_run;
};

/// A key that describes the model and is not given has the value of the run that is resumed, or else of the one that
/// train.init_from names. On resuming, so has one that describes the data. `command` must have its folder.
TrainingSettings read_training_settings(const TrainCommand& command);

}  // namespace keel::commands
