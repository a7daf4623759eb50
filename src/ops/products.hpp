#pragma once

#include <memory>

#include "ops/operand.hpp"

namespace keel::ops {

/// An fp32 buffer that a product writes a weight's gradient into, or `adds` it to. For FP8's products it may be in
/// bf16, and autograd is then given no gradient.
struct GradientSum {
  at::Tensor values;
  bool adds = false;
};

/// sum = scale * a * b, or sum += that, with 16-bit factors.
void multiply_into(const GradientSum& sum, const at::Tensor& a, const at::Tensor& b, double scale = 1);

/// A number format: the three products of a linear map with one matrix W.
class Products {
 public:
  /// A second product, which is added to the result if it is defined.
  struct Term {
    at::Tensor left;
    at::Tensor right;
  };
  /// Which products an operand goes into.
  struct Uses {
    bool is_gradient = false;
    bool with_weight = false;
    bool for_d_weight = false;
  };

  virtual ~Products() = default;
  /// Of the activations that go in and come out.
  [[nodiscard]] virtual c10::ScalarType dtype() const = 0;
  [[nodiscard]] virtual Forms forms(Uses uses) const = 0;
  /// W as output() multiplies by it.
  [[nodiscard]] virtual Operand matrix() const = 0;
  /// W in 16 bits, where d_input() multiplies by that.
  [[nodiscard]] virtual at::Tensor wide_matrix() const = 0;

  /// x * W^T + bias + term
  [[nodiscard]] virtual at::Tensor output(const Operand& x, const at::Tensor& bias, const Term& term) const = 0;
  /// d_y * W + term
  [[nodiscard]] virtual at::Tensor d_input(const Operand& d_y, const Term& term) const = 0;
  /// d_y^T * x
  virtual void d_weight(const GradientSum& sum, const Operand& d_y, const Operand& x) const = 0;
};

/// In mixed precision, where `narrow` gives W in the 16-bit `dtype`. Each product calls it anew.
std::shared_ptr<const Products> mixed_products(c10::ScalarType dtype, std::function<at::Tensor()> narrow);

/// fp32 on the tensor cores, for forward passes (Ootomo and Yokota, 2022). Each factor is the sum of two fp16 values,
/// and three of the four products count. An input above 65,504 gives NaN.
std::shared_ptr<const Products> split_products(const at::Tensor& matrix);

struct Fp8Ranges {
  Fp8Range input;
  Fp8Range weight;
  Fp8Range d_output;
  bool is_forward_only = false;  ///< The backward pass is in bf16, and needs the weight's wide form.
};

/// In FP8. If `weight` has only its wide form, each product converts that. cuBLASLt multiplies; the reference rounds in
/// the same way, and multiplies in fp32.
std::shared_ptr<const Products> fp8_products(Operand weight, Fp8Ranges ranges, Backend backend);

}  // namespace keel::ops
