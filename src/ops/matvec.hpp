#pragma once

#include "kernels/pointwise/pointwise.hpp"
#include "ops/pointwise.hpp"

// One token through a linear map, for decoding. A `weight` is 16-bit, a `bias` is fp32 or undefined, and there are no
// gradients.
namespace keel::ops {

using kernels::Epilogue;

/// In ATen, and for any shape.
at::Tensor apply(Epilogue epilogue, const at::Tensor& x);

/// at::linear of `x` [1, inputs], and then the epilogue.
at::Tensor matvec(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias, Epilogue epilogue,
                  Backend backend);

struct NormedProduct {
  Normed input;
  at::Tensor output;
};

/// add_norm, the linear map and perhaps a gated activation, in one kernel.
NormedProduct normed_matvec(const at::Tensor& residual, const at::Tensor& update, const at::Tensor& norm_weight,
                            double epsilon, const at::Tensor& weight, const at::Tensor& bias, Gating gating,
                            Backend backend);

}  // namespace keel::ops
