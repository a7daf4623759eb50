#pragma once

#include "core/error.hpp"
#include "core/files.hpp"
#include "nn/state_dict.hpp"
#include "run/progress.hpp"

// A checkpoint is a folder of model.safetensors, training.safetensors, state.json and their SHA256SUMS. Ranks that
// shard the state each write their own two, such as model-1-of-4.safetensors.
namespace keel::run {

/// All that it takes to go on training, bit for bit.
struct TrainState {
  Progress progress;
  nn::LazyTensors model;
  nn::LazyTensors training;  ///< Optimizer, loss scale and guards.

  int shard = 0;
  int shards = 1;
  /// In the first of several shards. It has the other ranks write theirs into a folder. Its result must then be called,
  /// by any thread. That waits for them, and gives their lines of SHA256SUMS or throws a WriteError.
  std::function<std::function<std::string()>(const fs::path& folder)> order_other_shards;
};

enum class CheckpointParts { progress, model, all };

/// Thrown for a checkpoint whose files are not as they were written.
class DamagedCheckpoint : public InputError {
 public:
  using InputError::InputError;
};

/// Checks the files, which stay open until the last of their tensors is gone.
TrainState read_checkpoint(const fs::path& folder, CheckpointParts parts);

/// The same without the checksums. Nothing may rely on it until read_checkpoint() has passed.
TrainState unchecked_checkpoint(const fs::path& folder, CheckpointParts parts);

/// The SHA-256 that a checkpoint states for its weights; empty if it has none.
std::string model_checksum(const fs::path& folder);

/// Makes `folder` a checkpoint with the weights of `original` alone. Its files are hard links where that is possible.
void link_model(const fs::path& original, const fs::path& folder);

/// A checkpoint that appears whole or not at all, in two steps of which the second may be another thread's.
class StagedCheckpoint {
 public:
  StagedCheckpoint(const fs::path& folder, const TrainState& state);
  void write(const TrainState& state);

 private:
  StagedPath staged_;
  std::function<std::string()> await_others_;
};

inline void write_checkpoint(const fs::path& folder, const TrainState& state) {
  StagedCheckpoint(folder, state).write(state);
}

/// Writes only the tensors, and returns their lines of SHA256SUMS.
std::string write_shard(const fs::path& folder, const TrainState& state);

}  // namespace keel::run
