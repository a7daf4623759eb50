#pragma once

#include "ops/linear.hpp"

// Matrix products in FP8, with a scale for each tensor (Micikevicius et al., 2022): E4M3 for activations and weights,
// and E5M2 for gradients.
namespace keel::ops {

/// What sets one tensor's scale. Both are fp32 scalars on the device.
struct Fp8Range {
  at::Tensor limit;  ///< The magnitude that FP8's largest value stands for. If it is 0 or undefined, `amax` is.
  at::Tensor amax;   ///< It is raised to the tensor's largest magnitude.
};

struct Fp8Ranges {
  Fp8Range input;
  Fp8Range weight;
  Fp8Range d_output;
};

/// x is about values * scale.
struct Quantized {
  at::Tensor values;
  at::Tensor transposed;
  at::Tensor scale;
};

/// Of a matrix in bf16. Values past the limit saturate, but infinity becomes NaN.
Quantized quantize(const at::Tensor& x, c10::ScalarType format, const Fp8Range& range, Backend backend);

/// ops::linear() in bf16, with the weight's three products in FP8. Every size must be a multiple of 16. cuBLASLt
/// computes them; the reference rounds in the same way, and multiplies in fp32. `narrow` is the weight in bf16.
at::Tensor fp8_linear(const LinearInputs& inputs, const at::Tensor& narrow, const Fp8Ranges& ranges, Backend backend,
                      const BorrowGradient& borrow = {});

}  // namespace keel::ops
