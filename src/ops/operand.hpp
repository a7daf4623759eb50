#pragma once

#include "kernels/pointwise/fp8.hpp"
#include "ops/pointwise.hpp"

// What goes into a matrix product: a matrix in 16 bits, or in FP8 with one scale (Micikevicius et al., 2022).
namespace keel::ops {

/// What sets one tensor's scale. Both are fp32 scalars on the device.
struct Fp8Range {
  /// The magnitude that FP8's largest value stands for. If it is 0, `amax` is. If it is undefined, as for a weight, the
  /// scale is the least power of two that holds `amax`.
  at::Tensor limit;
  at::Tensor amax;  ///< It is raised to the tensor's largest magnitude.
};

/// A matrix in the forms that were asked for. FP8's products need it with the summed dimension last.
struct Operand {
  at::Tensor wide;     ///< In 16 bits.
  at::Tensor rows;     ///< In FP8, to be multiplied by `scale`.
  at::Tensor columns;  ///< Their transpose.
  at::Tensor scale;
};

struct Forms {
  bool wide = false;
  bool rows = false;
  bool columns = false;
  Fp8Range range;
  bool is_gradient = false;  ///< It takes E5M2, and not E4M3.
  bool is_measured = false;  ///< The range has seen this matrix before.
};

/// Of `x`, or with a `gating` of its gated activation. FP8 takes bf16, and sizes that are multiples of 16. Values past
/// the limit saturate, but infinity becomes NaN.
Operand operand(const at::Tensor& x, Gating gating, const Forms& forms, Backend backend);

/// The gradient of `x` from that of its gated activation, and that activation again, which must have been measured and
/// has no `rows`. Both are contiguous, and are overwritten. It needs the kernels.
std::pair<Operand, Operand> gated_operands(const at::Tensor& x, Gating gating, const at::Tensor& d_gated,
                                           const Forms& of_gradient, const Forms& of_activation);

void require_fp8_shape(at::IntArrayRef shape);

/// Room for a kernel to write an operand with the rows of `like`. A `wide` form that is given is used.
Operand allocate_operand(const at::Tensor& like, int64_t width, const Forms& forms, const at::Tensor& wide = {});
kernels::Fp8Target target_of(const Operand& operand, const Fp8Range& range);

}  // namespace keel::ops
