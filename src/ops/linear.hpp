#pragma once

#include "ops/pointwise.hpp"

// Linear maps in mixed precision: 16-bit factors, with the weight and its gradient in fp32.
namespace keel::ops {

/// What a training step keeps beside an fp32 matrix.
struct WeightCopy {
  at::Tensor narrow;  ///< The matrix in 16 bits.
  /// If it is defined, the gradient of earlier micro-batches. The backward pass then takes it away, adds its own
  /// within the matrix product, and gives the sum as the weight's gradient.
  at::Tensor carried_gradient;
};

/// at::linear of `x` [rows, inputs], or of its gated activation. That is not kept: the backward pass forms it again.
/// `copy` must outlive the backward pass.
at::Tensor mixed_linear(const at::Tensor& x, Gating gating, const at::Tensor& weight, const at::Tensor& bias,
                        WeightCopy& copy, Backend backend);

/// at::embedding, for a table of a few rows. On a GPU its gradient is one product with the one-hot ids, where LibTorch
/// would sort them.
at::Tensor small_embedding(const at::Tensor& table, const at::Tensor& ids);

/// sum = a * b, or sum += a * b, with 16-bit factors and an fp32 sum.
void multiply_into(at::Tensor& sum, const at::Tensor& a, const at::Tensor& b, bool adds);

}  // namespace keel::ops
