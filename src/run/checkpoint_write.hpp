#pragma once

#include <future>

#include "run/checkpoint.hpp"

namespace keel::run {

/// A checkpoint on its way to the disk. A large one is copied to host memory, and written from there by another thread.
/// One that is too small to be worth that, or too large for it, is written at once. Destruction waits.
class CheckpointWrite {
 public:
  /// The tensors of `state` may change as soon as this returns.
  CheckpointWrite(const fs::path& folder, const TrainState& state);
  /// The same for whatever `write` does with it.
  CheckpointWrite(const TrainState& state, const std::function<void(const TrainState&)>& write);

  [[nodiscard]] int64_t step() const { return step_; }
  [[nodiscard]] bool has_ended() const;
  /// Throws the WriteError of a write that has failed.
  void wait();

 private:
  int64_t step_;
  std::future<void> writing_;
};

}  // namespace keel::run
