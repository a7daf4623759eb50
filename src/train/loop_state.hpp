#pragma once

#include "train/crash_reporter.hpp"
#include "train/fault_injector.hpp"
#include "train/interruption.hpp"
#include "train/step_queue.hpp"
#include "train/watchdog.hpp"

namespace keel::train {

/// What the training loop shares with its checkpointer and its failure handler.
struct LoopState {
  Training& training;
  run::RunWriter* run;  ///< Null on all ranks but the first.
  distributed::ProcessGroup& group;
  FaultInjector injector;
  Step step;
  StepQueue queue;
  run::Progress progress;
  CrashReporter reporter;
  Interruption interruption;
  Watchdog watchdog;
};

}  // namespace keel::train
