#pragma once

#include "ops/forms.hpp"
#include "ops/pointwise.hpp"

namespace keel::ops {

/// Of `x`, or with a `gating` of its gated activation. FP8 takes bf16, and sizes that are multiples of 16. Values past
/// the limit saturate, but infinity becomes NaN. The kernel that writes an activation in FP8 can also fill `packed`
/// with `x`.
Operand operand(const at::Tensor& x, Gating gating, const Forms& forms, Backend backend, const at::Tensor& packed = {});

/// The gradient of `x` from that of its gated activation, and that activation again, which must have been measured and
/// has no `rows`. Both are contiguous, and are overwritten. If `x` is_packed(), the gradient has rows, and else both
/// are only wide. It needs the kernels.
std::pair<Operand, Operand> gated_operands(const at::Tensor& x, Gating gating, const at::Tensor& d_gated,
                                           const Forms& of_gradient, const Forms& of_activation);

/// `x` with those of the `forms` that it lacks. It needs the kernels.
Operand completed(Operand x, const Forms& forms);

}  // namespace keel::ops
