#pragma once

#include "train/step.hpp"

namespace keel::train {

/// Throws a DeviceError if weights, gradients and optimizer state alone would not fit.
void require_memory(const nn::Parameters& parameters);

struct MemoryFit {
  int64_t rows = 0;  ///< The largest smaller micro-batch that divides the step's rows and ran; 0 if none did.
  bool recomputes = false;
  std::string shortage;  ///< What the memory went to.
  std::string remedy;    ///< As config keys.
};

/// After a step ran out of memory: tries smaller micro-batches on the same batch, and then recomputed blocks.
MemoryFit find_fitting_micro_batch(Step& step, const nn::Parameters& parameters, const nn::Batch& host_batch);

}  // namespace keel::train
