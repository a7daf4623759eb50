#pragma once

#include "kernels/common/values.cuh"

namespace keel::kernels {

KEEL_DEVICE float exact_gelu(float x) { return 0.5F * x * (1 + erff(x * 0.70710678F)); }

/// SiLU, and GELU's approximation by tanh, are both x * sigmoid(x * (linear + cubic * x^2)).
struct GateFunction {
  explicit GateFunction(bool gelu)
      : linear(gelu ? 1.5957691216F : 1),  // 2 * sqrt(2 / pi)
        cubic(gelu ? 0.044715F * linear : 0) {}

  [[nodiscard]] KEEL_DEVICE float sigmoid(float x) const {
    return fast_divide(1, 1 + fast_exp2(-x * (linear + cubic * x * x) * kLog2e));
  }

  float linear;
  float cubic;
};

}  // namespace keel::kernels
