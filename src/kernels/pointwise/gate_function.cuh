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

  [[nodiscard]] KEEL_DEVICE Vec8 gated(const Vec8& gate, Vec8 value) const {
    KEEL_UNROLLED (int i = 0; i < 8; ++i) value.at[i] *= gate.at[i] * sigmoid(gate.at[i]);
    return value;
  }

  /// Replaces `gate` and `value` by their gradients, and `out`, which comes as a gradient, by gated().
  KEEL_DEVICE void differentiate(Vec8& gate, Vec8& value, Vec8& out) const {
    KEEL_UNROLLED (int i = 0; i < 8; ++i) {
      const float x = gate.at[i];
      const float s = sigmoid(x);
      const float d_out = out.at[i];
      out.at[i] = value.at[i] * (x * s);
      gate.at[i] = d_out * value.at[i] * s * (1 + x * (1 - s) * (linear + 3 * cubic * x * x));
      value.at[i] = d_out * x * s;
    }
  }

  float linear;
  float cubic;
};

}  // namespace keel::kernels
