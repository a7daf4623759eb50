#pragma once

#include "kernels/common/launch.hpp"

namespace keel::kernels {

/// ops/posterior.hpp explains the fields. With `d_narrow_mean`, the three results are read as their own gradients.
struct Posterior {
  Element element = Element::bf16;
  int64_t size = 0;
  float limit = 0;
  const uint16_t* narrow_mean = nullptr;
  const uint16_t* raw = nullptr;
  const float* noise = nullptr;
  float* mean = nullptr;
  float* log_variance = nullptr;
  float* sample = nullptr;
  bool* saturated = nullptr;
  uint16_t* d_narrow_mean = nullptr;
  uint16_t* d_raw = nullptr;
};

inline constexpr float kSaturatedFrom = 2;  ///< Times the limit.

void sample_posterior(const Posterior& problem, Stream stream);

}  // namespace keel::kernels
