#pragma once

#include "train/agreement.hpp"
#include "train/loop_state.hpp"

namespace keel::train {

/// Writes a run's checkpoints in the background, prunes them, and goes back to one. The first rank decides. The others
/// only write their shards, if there are any, when it orders that.
class Checkpointer {
 public:
  explicit Checkpointer(LoopState& state) : s_(state) {}

  /// Whether the present step has a checkpoint, which may still be on its way to the disk.
  [[nodiscard]] bool is_saved() const { return saved_step_ == s_.progress.step; }
  /// When the state has been set to that of a checkpoint, or else `is_stored` is false.
  void restart(bool is_stored);
  /// When the progress has changed within a step.
  void mark_unsaved() { saved_step_ = -1; }

  /// Starts a checkpoint. Returns false for weights that are not finite, which must not displace a good one.
  bool save();
  /// For a checkpoint or a crash bundle, which the first rank must write at once.
  [[nodiscard]] run::TrainState state();
  /// After a failure. Until the first rank calls it, the others write what it orders.
  void end_together();
  /// One that a rollback may return to.
  void save_restore_point();
  /// Waits until the checkpoint is on the disk; with `only_if_ended`, it never waits.
  void finish(bool only_if_ended = false);

  void prune(int64_t healthy_step);
  /// After progress.healthy_step has moved on from `earlier`.
  void note_healthy(int64_t earlier) {
    if (earlier < saved_step_) prune(s_.progress.healthy_step);
  }
  /// Restores that checkpoint, and sets the later ones aside.
  StartingPoint go_back(const run::Rollback& rollback);

 private:
  /// Returns whether more orders will come.
  bool take_order();
  /// Has the other ranks go on without writing.
  void order_nothing(bool is_last);

  LoopState& s_;
  int64_t saved_step_ = -1;
  int64_t saved_best_step_ = 0;  // As the newest checkpoint knows it.
  std::optional<run::CheckpointWrite> saving_;
};

}  // namespace keel::train
