#pragma once

#include <mutex>

#include "run/bundle.hpp"
#include "train/trainer.hpp"

namespace keel::train {

/// Keeps on the host what a crash bundle needs, so that one can be written when the device is gone, or from the
/// watchdog's thread while the training thread hangs.
class CrashReporter {
 public:
  /// `run` is null on a rank that does not write, and so may not call report().
  CrashReporter(const Training& training, const run::RunWriter* run);

  void note_batch(int64_t step, const nn::Batch& batch, int64_t micro_batch_rows);
  void note_checkpoint(int64_t step, const fs::path& folder);
  void note_rollbacks(const run::Rollbacks& rollbacks);

  /// Of the last checkpoint, if there is one.
  [[nodiscard]] std::optional<int64_t> saved_step();

  /// Of one of the last few steps; empty if it is not known.
  [[nodiscard]] nn::Batch batch(int64_t step);

  /// Writes the bundle, with `state` or else with the last checkpoint, and returns the message for the user.
  std::string report(const Failure& failure, std::optional<run::TrainState> state);

 private:
  const Training& training_;
  const run::RunWriter* run_;
  std::mutex mutex_;
  run::CrashReport known_;
  std::map<int64_t, nn::Batch> batches_;
  fs::path checkpoint_;
};

}  // namespace keel::train
