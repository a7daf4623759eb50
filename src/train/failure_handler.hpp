#pragma once

#include "train/checkpointer.hpp"
#include "train/health_monitor.hpp"

namespace keel::train {

/// What becomes of events and errors. A run ends in one of two ways. A guard's stop is known to all ranks, which end in
/// good order, with a checkpoint. Anything else befalls one process: alone it ends in the same way, and among ranks it
/// is raised on the process group.
class FailureHandler {
 public:
  /// `finish_step` takes the result of a step that was still queued.
  FailureHandler(LoopState& state, Checkpointer& checkpoints, const HealthMonitor& health,
                 std::function<void(StepResult)> finish_step)
      : s_(state), checkpoints_(checkpoints), health_(health), finish_step_(std::move(finish_step)) {}

  /// Logs each event, and throws a TrainingError for the first that stops the run.
  void handle_events(int64_t step, std::vector<guards::Event> events, Stage stage);
  void log_event_counts() const;

  /// Runs `work`, and returns the failure if that runs out of memory and can be tried again with less.
  std::optional<Failure> out_of_memory_in(const std::function<void()>& work);
  /// These two make room for another try, or throw.
  void split_micro_batch(Failure failure, int64_t step, const nn::Batch& batch);
  void halve_evaluation_batch(Failure failure);

  /// In the handler that has caught `error`. It writes the checkpoint and the bundle.
  [[noreturn]] void fail_on(const std::exception& error);

 private:
  void drain();
  /// Finds the step that a thrown failure belongs to. An earlier step that is still queued may be the real cause.
  Failure locate_step(Failure failure);
  [[noreturn]] void fail(Failure failure);
  void gather_evidence(Failure& failure);
  /// Returns the message for the user.
  std::string preserve(Failure failure);
  /// Tells the user how to go on.
  [[nodiscard]] std::string way_on(bool is_saved) const;

  LoopState& s_;
  Checkpointer& checkpoints_;
  const HealthMonitor& health_;
  std::function<void(StepResult)> finish_step_;
  std::map<std::string, int64_t> event_counts_;
};

// These run on other threads, while the training thread may be stuck.
void on_stall(LoopState& state, const Watchdog::Position& position);
std::string on_failure_of_a_rank(CrashReporter& reporter, const Failure& failure);

}  // namespace keel::train
