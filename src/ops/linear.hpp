// A linear map with an optional adapter, in any number format.
#pragma once

#include "ops/adapter.hpp"
#include "ops/products.hpp"

namespace keel::ops {

struct Rotation;

/// The backward pass gives that buffer as the weight's gradient. If it has no values, the pass makes one.
using BorrowGradient = std::function<GradientSum()>;

/// x * weight^T + the adapter's term + bias. Only the weight must be defined.
struct LinearMap {
  at::Tensor weight;
  at::Tensor bias;
  LowRank adapter;
  std::shared_ptr<const Products> products;  ///< Without them, the map is computed in plain ATen.
  BorrowGradient borrow;
  at::Tensor narrow_a;            ///< The adapter's `a` in the products' type, if that is at hand.
  at::Tensor narrow_bias;         ///< Likewise.
  bool is_recomputed = false;     ///< Its backward pass follows at once, and so is where the step's memory peaks.
  bool is_output_unread = false;  ///< The pass runs only for the sake of its backward pass.
  /// If the output is a projection for this, the forward product may rotate it. Only split_heads() may then read it.
  Rotation* rotation = nullptr;
};

/// For `x` of any shape.
at::Tensor linear(const at::Tensor& x, const LinearMap& map, Backend backend);

/// down(gated(up(x))), of `x` [rows, inputs]. On the kernels, the activation is not kept: the backward pass forms it
/// again. The kernels that form it and its gradient write the products' own format.
at::Tensor gated_linears(const at::Tensor& x, const LinearMap& up, Gating gating, const LinearMap& down,
                         Backend backend);

/// at::embedding, for a table of a few rows. On a GPU its gradient is one product with the one-hot ids, where LibTorch
/// would sort them. On the kernels its factors are in autocast's type, as a linear map's are.
at::Tensor small_embedding(const at::Tensor& table, const at::Tensor& ids, Backend backend);

}  // namespace keel::ops
