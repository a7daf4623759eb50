// One token through a linear map, for decoding. There are no gradients.
#pragma once

#include "kernels/pointwise/pointwise.hpp"
#include "ops/linear.hpp"

namespace keel::ops {

using kernels::Epilogue;

/// In ATen, and for any shape.
at::Tensor apply(Epilogue epilogue, const at::Tensor& x);

struct TokenMap {
  at::Tensor weight;  ///< In 16 bits, like the adapter's `a`.
  at::Tensor bias;    ///< fp32, or undefined.
  LowRank adapter;
};

/// The map of `x` [1, inputs], and then the epilogue.
at::Tensor matvec(const at::Tensor& x, const TokenMap& map, Epilogue epilogue, Backend backend);

struct NormedProduct {
  Normed input;
  at::Tensor output;
};

/// add_norm, the map and perhaps a gated activation, in one kernel for each of its matrices.
NormedProduct normed_matvec(const at::Tensor& residual, const at::Tensor& update, const at::Tensor& norm_weight,
                            double epsilon, const TokenMap& map, Gating gating, Backend backend);

}  // namespace keel::ops
