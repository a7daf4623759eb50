#include "ops/products.hpp"

#include <ATen/ATen.h>

#include "ops/autocast.hpp"
#include "platform/gpu.hpp"

namespace keel::ops {
namespace {

/// The small product comes first, and the large one adds it to its own fp32 sums. So the result is rounded once.
at::Tensor started_with(const Products::Term& term, const at::Tensor& bias = {}) {
  return at::linear(term.left, term.right.t(), bias);
}

/// Zeros keep the rows aligned to cache lines.
at::Tensor side_by_side(const at::Tensor& wide, const at::Tensor& thin) {
  const int64_t lacking = -(wide.size(1) + thin.size(1)) & 63;
  return at::cat({wide, lacking > 0 ? at::constant_pad_nd(thin, {0, lacking}) : thin}, 1);
}

class MixedProducts : public Products {
 public:
  MixedProducts(c10::ScalarType dtype, std::function<at::Tensor()> narrow)
      : dtype_(dtype), narrow_(std::move(narrow)) {}

  [[nodiscard]] c10::ScalarType dtype() const override { return dtype_; }
  [[nodiscard]] Forms forms(Uses uses) const override { return {uses.with_weight || uses.for_d_weight}; }
  [[nodiscard]] Operand matrix() const override { return {narrow_()}; }
  [[nodiscard]] at::Tensor wide_matrix() const override { return narrow_(); }

  [[nodiscard]] at::Tensor output(const Operand& x, const at::Tensor& bias, const Term& term) const override {
    const at::Tensor matrix = narrow_();
    if (!term.left.defined()) return at::linear(x.wide, matrix, bias);
    // Copying both factors can cost much less than writing and reading the result once more.
    if (2 * (x.wide.numel() + matrix.numel()) <= x.wide.size(0) * matrix.size(0))
      return at::linear(side_by_side(x.wide, term.left), side_by_side(matrix, term.right.t()), bias);
    return started_with(term, bias).addmm_(x.wide, matrix.t());
  }
  [[nodiscard]] at::Tensor d_input(const Operand& d_y, const Term& term) const override {
    return term.left.defined() ? started_with(term).addmm_(d_y.wide, narrow_()) : d_y.wide.mm(narrow_());
  }
  void d_weight(const GradientSum& sum, const Operand& d_y, const Operand& x) const override {
    multiply_into(sum, d_y.wide.t(), x.wide);
  }

 private:
  c10::ScalarType dtype_;
  std::function<at::Tensor()> narrow_;
};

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
    if (bias.defined()) y.add_(bias);
    return term.left.defined() ? y.addmm_(term.left, term.right) : y;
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

  [[nodiscard]] Operand matrix() const override { return weight({.rows = true, .range = ranges_.weight}); }
  [[nodiscard]] at::Tensor wide_matrix() const override { return weight_.wide; }

  [[nodiscard]] at::Tensor output(const Operand& x, const at::Tensor& bias, const Term& term) const override {
    const Operand w = matrix();
    return product({x.rows, x.scale}, {w.rows, w.scale}, bias, term);
  }
  [[nodiscard]] at::Tensor d_input(const Operand& d_y, const Term& term) const override {
    const Operand w = weight({.columns = true, .range = ranges_.weight, .is_measured = true});
    return product({d_y.rows, d_y.scale}, {w.columns, w.scale}, {}, term);
  }
  void d_weight(const GradientSum& sum, const Operand& d_y, const Operand& x) const override {
    multiply(sum.values, sum.adds, {d_y.columns, d_y.scale}, {x.columns, x.scale});
  }

 private:
  struct Factor {
    at::Tensor values;
    at::Tensor scale;
  };

  [[nodiscard]] Operand weight(const Forms& forms) const {
    return weight_.scale.defined() ? weight_ : operand(weight_.wide, Gating::none, forms, backend_);
  }

  /// a * b^T + bias + term
  [[nodiscard]] at::Tensor product(const Factor& a, const Factor& b, const at::Tensor& bias, const Term& term) const {
    if (term.left.defined()) return multiply(started_with(term, bias), true, a, b);
    return multiply(a.values.new_empty({a.values.size(0), b.values.size(0)}, dtype()), false, a, b, bias);
  }

  /// out = a * b^T + bias, or out += a * b^T
  at::Tensor multiply(at::Tensor out, bool adds, const Factor& a, const Factor& b, const at::Tensor& bias = {}) const {
    const Autocast exact = Autocast::off(out.device());
    if (!out.is_cuda() || backend_ == Backend::reference) {
      const at::Tensor own =
          at::linear(upcast(a.values) * a.scale, upcast(b.values) * b.scale, bias.defined() ? upcast(bias) : bias);
      return adds ? out.add_(own) : out.copy_(own);
    }
    // The tensor cores' own short sums serve the forward pass, but not gradients.
    const bool is_fast = a.values.scalar_type() == at::kFloat8_e4m3fn;
    if (!adds)
      return at::_scaled_mm_out(out, a.values, b.values.t(), a.scale, b.scale,
                                bias.defined() ? std::optional(bias) : std::nullopt, {}, out.scalar_type(), is_fast);
    gpu::add_fp8_product(out, a.values, a.scale, b.values, b.scale, is_fast);
    return out;
  }

  Operand weight_;
  Fp8Ranges ranges_;
  Backend backend_;
};

class ForwardFp8Products final : public MixedProducts {
 public:
  ForwardFp8Products(const Operand& weight, Fp8Ranges ranges, Backend backend)
      : MixedProducts(at::kBFloat16, [wide = weight.wide] { return wide; }),
        forward_(weight, std::move(ranges), backend) {}

  [[nodiscard]] Forms forms(Uses uses) const override {
    return uses.with_weight && !uses.is_gradient ? forward_.forms(uses) : MixedProducts::forms(uses);
  }
  [[nodiscard]] Operand matrix() const override { return forward_.matrix(); }
  [[nodiscard]] at::Tensor output(const Operand& x, const at::Tensor& bias, const Term& term) const override {
    return forward_.output(x, bias, term);
  }

 private:
  Fp8Products forward_;
};

}  // namespace

// Only cuBLAS does that in one product.
void multiply_into(const GradientSum& sum, const at::Tensor& a, const at::Tensor& b, double scale) {
  at::Tensor values = sum.values;
  if (values.is_cuda()) {
    at::addmm_out(values, values, a, b, at::kFloat, sum.adds ? 1 : 0, scale);
  } else {
    (sum.adds ? values : values.zero_()).add_(a.mm(b), scale);
  }
}

std::shared_ptr<const Products> mixed_products(c10::ScalarType dtype, std::function<at::Tensor()> narrow) {
  return std::make_shared<MixedProducts>(dtype, std::move(narrow));
}

std::shared_ptr<const Products> split_products(const at::Tensor& matrix) {
  return std::make_shared<SplitProducts>(matrix.detach());
}

std::shared_ptr<const Products> fp8_products(Operand weight, Fp8Ranges ranges, Backend backend) {
  if (ranges.is_forward_only) return std::make_shared<ForwardFp8Products>(weight, std::move(ranges), backend);
  return std::make_shared<Fp8Products>(std::move(weight), std::move(ranges), backend);
}

}  // namespace keel::ops
