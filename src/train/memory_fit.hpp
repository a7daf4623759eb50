#pragma once

#include "train/step.hpp"

namespace keel::train {

/// Throws a DeviceError if weights, gradients and optimizer state alone would not fit, in so many `shards`.
void require_memory(const nn::Parameters& parameters, int shards);

struct MemoryFit {
  int64_t rows = 0;  ///< The largest smaller micro-batch that divides the step's rows and ran; 0 if none did.
  nn::Activations activations = nn::Activations::kept;
  std::string shortage;  ///< What the memory went to.
  std::string remedy;    ///< As config keys.
};

/// After a step ran out of memory: tries smaller micro-batches on the same batch, then recomputed blocks, and
/// then offloading their inputs.
MemoryFit find_fitting_micro_batch(Step& step, const nn::Parameters& parameters, const nn::Batch& host_batch);

}  // namespace keel::train
