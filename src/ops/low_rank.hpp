#pragma once

#include "ops/backend.hpp"

namespace keel::ops {

/// x * weight^T + (x * a^T) * b^T + bias, in the weight's type, with gradients for `x`, `a` and `b` alone: a linear map
/// under LoRA (Hu et al., 2021). `a` is [rank, inputs] and `b` [outputs, rank]; `bias` may be undefined.
///
/// The matrices are never added up. In 16 bits, weight + b * a would round to `weight` in most places.
at::Tensor low_rank_linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias, const at::Tensor& a,
                           const at::Tensor& b);

}  // namespace keel::ops
