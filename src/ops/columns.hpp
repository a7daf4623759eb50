#pragma once

#include "ops/backend.hpp"

// One projection gives queries, keys and values side by side. If their gradients are written so too, the backward pass
// need not join them.
namespace keel::ops {

/// Views of `x` [rows, the sum of `widths`], which nothing may write to. Each must get a gradient.
Tensors split_columns(const at::Tensor& x, at::IntArrayRef widths);

/// Room for the gradients of `parts` [rows, heads, size]. Those that lie side by side get room that does.
Tensors room_side_by_side(const Tensors& parts);

}  // namespace keel::ops
