#pragma once

#include "guards/growth.hpp"
#include "train/recovery.hpp"
#include "train/step.hpp"
#include "train/trainer.hpp"

namespace keel::train {

/// Judges a run from its losses: which step was the last healthy one, whether it has diverged, and whether to roll
/// back. The weights after a step are healthy once the next step's loss is. Every rank sees the same losses, so all
/// come to the same verdicts.
class HealthMonitor {
 public:
  HealthMonitor(const Training& training, run::Progress& progress)
      : training_(training), progress_(progress), recovery_(training.train, training.task.parameters()) {}

  /// When the progress has been set to that of a checkpoint.
  void restart();
  /// Before the step's events are handled. Returns whether the weights that it began with were healthy.
  bool note(StepResult& result);
  std::optional<guards::Event> check_divergence(const StepResult& result);
  /// At the end of a run from trained weights.
  [[nodiscard]] std::optional<guards::Event> compare_with_start(double validation_loss) const;

  /// Whether a divergence lies behind the failure, whichever guard has tripped.
  [[nodiscard]] bool has_diverged(const Failure& failure) const;
  /// When the run was last healthy, what grew first, and what may help.
  [[nodiscard]] std::string history_of(int64_t failed_step) const;
  /// If the tries are used up, it says so in the failure's message.
  bool can_roll_back(Failure& failure) const;
  [[nodiscard]] const Recovery& recovery() const { return recovery_; }

 private:
  [[nodiscard]] guards::LossReading read_loss(const StepResult& result) const;

  const Training& training_;
  run::Progress& progress_;
  Recovery recovery_;
  guards::GrowthHistory growth_;
  bool is_loss_rising_ = false;
  bool has_warned_ = false;
};

}  // namespace keel::train
