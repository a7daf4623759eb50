#pragma once

#include "nn/state_dict.hpp"
#include "train/interruption.hpp"

namespace keel::tasks::lm {

/// Keeps a command that is ended early from leaving the StagedPath of `target` behind. While it lives, the signals
/// that stop a training run only make `stop_if_interrupted()` throw, so that destructors run.
class PendingOutput {
 public:
  /// Removes what killed writers of the same target left.
  explicit PendingOutput(fs::path target);

  /// Throws an Error with the signal's exit code.
  void stop_if_interrupted() const;
  /// As safetensors, each in the type that it states. It may be interrupted between any two.
  void write_tensors(const fs::path& file, nn::LazyTensors tensors) const;

 private:
  fs::path target_;
  train::Interruption interruption_{fs::path()};
};

}  // namespace keel::tasks::lm
