#pragma once

#include "ops/forms.hpp"
#include "ops/pointwise.hpp"

namespace keel::ops {

/// Of `x`, or with a `gating` of its gated activation. FP8 takes bf16, and sizes that are multiples of 16. Values past
/// the limit saturate, but infinity becomes NaN.
Operand operand(const at::Tensor& x, Gating gating, const Forms& forms, Backend backend);

/// The gradient of `x` from that of its gated activation, and that activation again, which must have been measured and
/// has no `rows`. Both are contiguous, and are overwritten. It needs the kernels.
std::pair<Operand, Operand> gated_operands(const at::Tensor& x, Gating gating, const at::Tensor& d_gated,
                                           const Forms& of_gradient, const Forms& of_activation);

}  // namespace keel::ops
