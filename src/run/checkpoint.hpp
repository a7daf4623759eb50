#pragma once

#include "core/error.hpp"
#include "core/files.hpp"
#include "nn/state_dict.hpp"
#include "run/progress.hpp"

// A checkpoint is a folder of model.safetensors, training.safetensors, state.json and their SHA256SUMS.
namespace keel::run {

/// All that it takes to go on training, bit for bit.
struct TrainState {
  Progress progress;
  nn::LazyTensors model;
  nn::LazyTensors training;  ///< Optimizer, loss scale and guards.
};

enum class CheckpointParts { progress, model, all };

/// Thrown for a checkpoint whose files are not as they were written.
class DamagedCheckpoint : public InputError {
 public:
  using InputError::InputError;
};

/// Checks the files, which stay open until the last of their tensors is gone.
TrainState read_checkpoint(const fs::path& folder, CheckpointParts parts);

/// Its weights, which nothing may rely on until read_checkpoint() has passed.
nn::LazyTensors unchecked_model(const fs::path& folder);

/// The SHA-256 that a checkpoint states for its weights; empty if it has none.
std::string model_checksum(const fs::path& folder);

/// Makes `folder` a checkpoint with the weights of `original` alone. Its files are hard links where that is possible.
void link_model(const fs::path& original, const fs::path& folder);

/// The folder appears whole or not at all.
void write_checkpoint(const fs::path& folder, const TrainState& state);

}  // namespace keel::run
