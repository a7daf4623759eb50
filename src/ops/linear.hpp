// A linear map with an optional adapter, in any number format.
#pragma once

#include "ops/pointwise.hpp"

namespace keel::ops {

/// LoRA's term x * a^T * b^T (Hu et al., 2021), for outputs in parts that each have an adapter of their own. It is
/// never added to the weight: in 16 bits, weight + b * a would round to the weight in most places.
struct LowRank {
  explicit operator bool() const { return a.defined(); }
  /// [outputs, parts * rank], with the scale in it.
  [[nodiscard]] at::Tensor block_diagonal() const { return b.unsqueeze(1).mul(scales.unsqueeze(2)).flatten(1); }

  at::Tensor a;       ///< [parts * rank, inputs]
  at::Tensor b;       ///< fp32 [outputs, rank]
  at::Tensor scales;  ///< fp32 [outputs, parts]: LoRA's scale where the output is of that part, and else 0.
};

/// x * weight^T + x * a^T * b^T + bias. The last three may be undefined.
struct LinearInputs {
  at::Tensor x;
  at::Tensor weight;
  at::Tensor bias;
  at::Tensor a;
  at::Tensor b;
};

/// In plain ATen, and for `x` of any shape.
at::Tensor reference_linear(const LinearInputs& inputs);

/// An fp32 buffer that a product writes a weight's gradient into, or `adds` it to.
struct GradientSum {
  at::Tensor values;
  bool adds = false;
};
/// The backward pass gives that buffer as the weight's gradient. If it has no values, the pass makes one.
using BorrowGradient = std::function<GradientSum()>;

/// sum = a * b, or sum += a * b, with 16-bit factors.
void multiply_into(GradientSum sum, const at::Tensor& a, const at::Tensor& b);

/// A number format: the three products of a linear map with one matrix W.
class Products {
 public:
  /// A second product, which is added to the result if it is defined.
  struct Term {
    at::Tensor left;
    at::Tensor right;
  };

  virtual ~Products() = default;
  /// Of the activations that go in and come out.
  [[nodiscard]] virtual c10::ScalarType dtype() const = 0;
  /// Whether output() keeps all that d_weight() needs, which then gets no `x`.
  [[nodiscard]] virtual bool keeps_input() const { return false; }

  /// x * W^T + bias + term. The other two get what it adds to `kept`.
  virtual at::Tensor output(const at::Tensor& x, const at::Tensor& bias, const Term& term, Tensors& kept) const = 0;
  /// `d_y` as the other two read it.
  [[nodiscard]] virtual Tensors read(const at::Tensor& d_y) const { return {d_y}; }
  /// d_y * W + term
  [[nodiscard]] virtual at::Tensor d_input(const Tensors& d_y, const Term& term, const Tensors& kept) const = 0;
  /// d_y^T * x
  virtual void d_weight(GradientSum sum, const Tensors& d_y, const at::Tensor& x, const Tensors& kept) const = 0;
};

/// The map of `x` [rows, inputs] on those `products`. With a `gating`, which needs the kernels, it is of the gated
/// activation of `x`. That is not kept: the backward pass forms it again.
at::Tensor linear(LinearInputs inputs, Gating gating, const std::shared_ptr<const Products>& products,
                  const BorrowGradient& borrow = {});

/// The same in mixed precision, where `narrow` is the weight in 16 bits.
at::Tensor mixed_linear(const LinearInputs& inputs, Gating gating, const at::Tensor& narrow, Backend backend,
                        const BorrowGradient& borrow = {});

/// at::embedding, for a table of a few rows. On a GPU its gradient is one product with the one-hot ids, where LibTorch
/// would sort them.
at::Tensor small_embedding(const at::Tensor& table, const at::Tensor& ids);

}  // namespace keel::ops
