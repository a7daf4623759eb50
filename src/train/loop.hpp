#pragma once

#include <deque>
#include <future>

#include "guards/memory_growth.hpp"
#include "runtime/profile.hpp"
#include "train/agreement.hpp"
#include "train/crash_reporter.hpp"
#include "train/fault_injector.hpp"
#include "train/progress_display.hpp"
#include "train/recovery.hpp"
#include "train/step_queue.hpp"
#include "train/watchdog.hpp"

namespace keel::train {

inline constexpr const char* kWaitingForDevice = "waiting for the device";
inline constexpr const char* kDivergence = "divergence";

/// One call of train().
class TrainingLoop {
 public:
  TrainingLoop(Training training, run::RunWriter* run);

  TrainingEnd run();

 private:
  // loop.cpp: the way from step to step.
  void start();
  /// Takes up the point that rank 0 has chosen, and whose state it has restored.
  void begin_at(StartingPoint point);
  [[nodiscard]] int64_t last_step() const { return std::min(t_.train.steps, t_.stop_after.value_or(t_.train.steps)); }
  TrainingEnd run_and_recover();
  TrainingEnd run_steps();
  TrainingEnd conclude(const std::optional<Interruption::Request>& request);
  std::optional<Interruption::Request> stop_request();
  void start_profile();
  void end_profile();
  nn::Batch fetch_batch(int64_t step, int64_t last);
  void submit(int64_t step, nn::Batch batch);
  void drain();
  void await_step();
  void finish_step(StepResult result);
  void log_step(const StepResult& result);
  run::Metrics validation_metrics();
  /// Logs the metrics, and returns the loss.
  double validation_loss();
  /// Returns whether the model is the best so far.
  bool validate();
  /// Starts a checkpoint. Returns false for weights that are not finite, which must not displace a good one.
  bool save();
  /// Waits until that checkpoint is on the disk.
  void finish_saving();
  /// One that a rollback may return to.
  void save_restore_point();

  // loop_health.cpp: divergence, the last healthy checkpoint, and rollback.
  /// Before the step's events are handled: what its loss says about the weights that it began with.
  void note_health(StepResult& result);
  void check_divergence(const StepResult& result);
  /// At the end of a run from trained weights.
  void compare_with_start(double validation_loss);
  [[nodiscard]] guards::LossReading read_loss(const StepResult& result) const;
  /// When the run was last healthy, what grew first, and what may help.
  [[nodiscard]] std::string history_of(int64_t failed_step) const;
  /// Whether that is what lies behind the failure, whichever guard has tripped.
  [[nodiscard]] bool has_diverged(const Failure& failure) const;
  void prune(int64_t healthy_step);
  /// If the tries are used up, it says so in the failure's message.
  bool can_roll_back(Failure& failure) const;
  void roll_back(const Failure& failure);
  /// Tells the user of a stopped run how to go on.
  [[nodiscard]] std::string way_on(bool is_saved) const;

  // loop_failures.cpp: what becomes of events and errors.
  /// Logs each event, and throws a TrainingError for the first that stops the run.
  void handle_events(int64_t step, std::vector<guards::Event> events, const char* phase);
  /// For an event that this rank has reached outside a step.
  void handle_own_event(const guards::Event& event, const char* phase);
  /// Runs `work`, and returns the failure if that runs out of memory and can be tried again with less.
  std::optional<Failure> out_of_memory_in(const std::function<void()>& work);
  void split_micro_batch(Failure failure, int64_t step, const nn::Batch& batch);
  void halve_evaluation_batch(Failure failure);
  /// Finds the step that a thrown failure belongs to. An earlier step that is still queued may be the real cause.
  Failure locate_step(Failure failure);
  void gather_evidence(Failure& failure);
  /// Writes the checkpoint and the bundle, and returns the message for the user.
  std::string preserve(Failure failure);
  [[noreturn]] void fail(Failure failure);
  /// In the handler that has caught `error`.
  [[noreturn]] void fail_on(const std::exception& error);
  /// These two run on other threads, while the training thread may be stuck.
  void on_stall(const Watchdog::Position& position);
  std::string on_failure(const Failure& failure);

  Training t_;
  MetricNames metric_names_;
  run::RunWriter* run_;  // Null on all ranks but the first.
  distributed::ProcessGroup& group_;
  Agreement agreement_;
  FaultInjector injector_;
  Step step_;
  StepQueue queue_;
  run::Progress progress_;
  int64_t saved_step_ = -1;
  std::optional<run::CheckpointWrite> saving_;
  int64_t saved_best_step_ = 0;  // As the newest checkpoint knows it.
  int64_t validated_step_ = -1;
  CrashReporter reporter_;
  ProgressDisplay display_;
  guards::MemoryGrowth memory_growth_;
  guards::GrowthHistory growth_;
  Recovery recovery_;
  bool is_loss_rising_ = false;
  bool has_warned_of_divergence_ = false;
  std::map<std::string, int64_t> event_counts_;
  std::deque<std::future<nn::Batch>> next_batches_;
  bool is_profiling_ = false;
  std::optional<Profile> profile_;
  Interruption interruption_;
  Watchdog watchdog_;
};

}  // namespace keel::train
