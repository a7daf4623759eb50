#include "ops/products.hpp"

#include <ATen/ATen.h>

#include "ops/autocast.hpp"

namespace keel::ops {
namespace {

class MixedProducts : public Products {
 public:
  MixedProducts(c10::ScalarType dtype, std::function<at::Tensor()> narrow)
      : dtype_(dtype), narrow_(std::move(narrow)) {}

  [[nodiscard]] c10::ScalarType dtype() const override { return dtype_; }
  [[nodiscard]] Forms forms(Uses uses) const override { return {uses.with_weight || uses.for_d_weight}; }
  [[nodiscard]] at::Tensor matrix() const override { return narrow_(); }

  // The large product adds the small one to its own fp32 sums, so the result is rounded once, with both in it.
  [[nodiscard]] at::Tensor output(const Operand& x, const at::Tensor& bias, const Term& term) const override {
    if (!term.left.defined()) return at::linear(x.wide, matrix(), bias);
    return at::linear(term.left, term.right.t(), bias).addmm_(x.wide, matrix().t());
  }
  [[nodiscard]] at::Tensor d_input(const Operand& d_y, const Term& term) const override {
    return term.left.defined() ? term.left.mm(term.right).addmm_(d_y.wide, matrix()) : d_y.wide.mm(matrix());
  }
  void d_weight(const GradientSum& sum, const Operand& d_y, const Operand& x) const override {
    multiply_into(sum, d_y.wide.t(), x.wide);
  }

 private:
  c10::ScalarType dtype_;
  std::function<at::Tensor()> narrow_;
};

at::Tensor with_term(at::Tensor y, const Products::Term& term) {
  if (term.left.defined()) y.addmm_(term.left, term.right);
  return y;
}

class SplitProducts final : public MixedProducts {
 public:
  // The matrix is scaled up, so that its low parts are no subnormal numbers.
  explicit SplitProducts(const at::Tensor& matrix)
      : MixedProducts(at::kFloat, [matrix] { return matrix; }),
        scale_(std::exp2(std::floor(std::log2(matrix.abs().max().clamp_min(1e-20).item<double>())) - 14)),
        parts_(split(matrix / scale_, 1)) {}

  [[nodiscard]] at::Tensor output(const Operand& x, const at::Tensor& bias, const Term& term) const override {
    const at::Tensor left = split(x.wide, 0);
    at::Tensor y = at::empty({left.size(0), parts_.size(0)}, x.wide.options());
    if (y.is_cuda()) {
      at::addmm_out(y, y, left, parts_.t(), at::kFloat, 0, scale_);
    } else {
      y.addmm_(upcast(left), upcast(parts_).t(), 0, scale_);
    }
    return with_term(bias.defined() ? y.add_(bias) : y, term);
  }

 private:
  /// Three times as wide. The low part has that place, and the high part the other two.
  static at::Tensor split(const at::Tensor& x, int64_t place) {
    const at::Tensor parts = at::empty({x.size(0), 3, x.size(1)}, x.options().dtype(at::kHalf));
    parts.slice(1, 1 - place, 3, 1 + place).copy_(x.unsqueeze(1));
    at::Tensor low = parts.select(1, place);
    at::sub_out(low, x, parts.select(1, 2));
    return parts.flatten(1);
  }

  double scale_;
  at::Tensor parts_;
};

class Fp8Products final : public Products {
 public:
  Fp8Products(Operand weight, Fp8Ranges ranges, Backend backend)
      : weight_(std::move(weight)), ranges_(std::move(ranges)), backend_(backend) {}

  [[nodiscard]] c10::ScalarType dtype() const override { return at::kBFloat16; }
  [[nodiscard]] Forms forms(Uses uses) const override {
    return {false,
            uses.with_weight,
            uses.for_d_weight,
            uses.is_gradient ? ranges_.d_output : ranges_.input,
            uses.is_gradient,
            !uses.is_gradient && !uses.with_weight};
  }

  [[nodiscard]] at::Tensor output(const Operand& x, const at::Tensor& bias, const Term& term) const override {
    const Operand w = weight({.rows = true, .range = ranges_.weight});
    return with_term(product(x.rows, x.scale, w.rows, w.scale, bias), term);
  }
  [[nodiscard]] at::Tensor d_input(const Operand& d_y, const Term& term) const override {
    const Operand w = weight({.columns = true, .range = ranges_.weight, .is_measured = true});
    return with_term(product(d_y.rows, d_y.scale, w.columns, w.scale), term);
  }
  void d_weight(const GradientSum& sum, const Operand& d_y, const Operand& x) const override {
    const at::Tensor own =
        product(d_y.columns, d_y.scale, x.columns, x.scale, {}, sum.adds ? at::empty_like(sum.values) : sum.values);
    if (sum.adds) sum.values.add_(own);
  }

 private:
  [[nodiscard]] Operand weight(const Forms& forms) const {
    return weight_.rows.defined() ? weight_ : operand(weight_.wide, Gating::none, forms, backend_);
  }

  /// a * b^T + bias, into `out` or else in bf16.
  [[nodiscard]] at::Tensor product(const at::Tensor& a, const at::Tensor& a_scale, const at::Tensor& b,
                                   const at::Tensor& b_scale, const at::Tensor& bias = {}, at::Tensor out = {}) const {
    const Autocast exact = Autocast::off(a.device());
    if (!out.defined()) out = at::empty({a.size(0), b.size(0)}, a.options().dtype(dtype()));
    if (!a.is_cuda() || backend_ == Backend::reference)
      return out.copy_(
          at::linear(a.to(at::kFloat) * a_scale, b.to(at::kFloat) * b_scale, bias.defined() ? upcast(bias) : bias));
    // The tensor cores' own short sums serve the forward pass, but not gradients.
    return at::_scaled_mm_out(out, a, b.t(), a_scale, b_scale, bias.defined() ? std::optional(bias) : std::nullopt, {},
                              out.scalar_type(), /*use_fast_accum=*/a.scalar_type() == at::kFloat8_e4m3fn);
  }

  Operand weight_;
  Fp8Ranges ranges_;
  Backend backend_;
};

}  // namespace

// Only cuBLAS does that in one product.
void multiply_into(const GradientSum& sum, const at::Tensor& a, const at::Tensor& b) {
  at::Tensor values = sum.values;
  if (values.is_cuda()) {
    sum.adds ? at::addmm_out(values, values, a, b, at::kFloat) : at::mm_out(values, a, b, at::kFloat);
  } else {
    sum.adds ? values.add_(a.mm(b)) : values.copy_(a.mm(b));
  }
}

std::shared_ptr<const Products> mixed_products(c10::ScalarType dtype, std::function<at::Tensor()> narrow) {
  return std::make_shared<MixedProducts>(dtype, std::move(narrow));
}

std::shared_ptr<const Products> split_products(const at::Tensor& matrix) {
  return std::make_shared<SplitProducts>(matrix.detach());
}

std::shared_ptr<const Products> fp8_products(Operand weight, Fp8Ranges ranges, Backend backend) {
  return std::make_shared<Fp8Products>(std::move(weight), std::move(ranges), backend);
}

}  // namespace keel::ops
