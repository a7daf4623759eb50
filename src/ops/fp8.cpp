#include "ops/fp8.hpp"

#include <ATen/ATen.h>

#include "kernels/pointwise/pointwise.hpp"
#include "ops/autocast.hpp"
#include "ops/kernel_arguments.hpp"

namespace keel::ops {
namespace {

class Fp8Products final : public Products {
 public:
  Fp8Products(at::Tensor narrow, Fp8Ranges ranges, Backend backend, bool is_trained)
      : narrow_(std::move(narrow)), ranges_(std::move(ranges)), backend_(backend), is_trained_(is_trained) {}

  [[nodiscard]] c10::ScalarType dtype() const override { return at::kBFloat16; }
  [[nodiscard]] bool keeps_input() const override { return true; }

  at::Tensor output(const at::Tensor& x, const at::Tensor& bias, const Term& term, Tensors& kept) const override {
    const Quantized a = quantize(x, at::kFloat8_e4m3fn, ranges_.input, backend_);
    const Quantized w = quantize(narrow_, at::kFloat8_e4m3fn, ranges_.weight, backend_);
    kept = {w.transposed, w.scale, is_trained_ ? a.transposed : at::Tensor(), a.scale};
    return with_term(product(a.values, a.scale, w.values, w.scale, bias), term);
  }
  [[nodiscard]] Tensors read(const at::Tensor& d_y) const override {
    const Quantized d = quantize(d_y, at::kFloat8_e5m2, ranges_.d_output, backend_);
    return {d.values, d.transposed, d.scale};
  }
  [[nodiscard]] at::Tensor d_input(const Tensors& d_y, const Term& term, const Tensors& kept) const override {
    return with_term(product(d_y[0], d_y[2], kept[0], kept[1]), term);
  }
  void d_weight(GradientSum sum, const Tensors& d_y, const at::Tensor& /*x*/, const Tensors& kept) const override {
    const at::Tensor own =
        product(d_y[1], d_y[2], kept[2], kept[3], {}, sum.adds ? at::empty_like(sum.values) : sum.values);
    if (sum.adds) sum.values.add_(own);
  }

 private:
  static at::Tensor with_term(at::Tensor y, const Term& term) {
    if (term.left.defined()) y.addmm_(term.left, term.right);
    return y;
  }

  /// a * b^T + bias, into `out` or else in bf16.
  [[nodiscard]] at::Tensor product(const at::Tensor& a, const at::Tensor& a_scale, const at::Tensor& b,
                                   const at::Tensor& b_scale, const at::Tensor& bias = {}, at::Tensor out = {}) const {
    const Autocast exact = Autocast::off(a.device());
    if (!out.defined()) out = at::empty({a.size(0), b.size(0)}, narrow_.options());
    if (!a.is_cuda() || backend_ == Backend::reference)
      return out.copy_(
          at::linear(a.to(at::kFloat) * a_scale, b.to(at::kFloat) * b_scale, bias.defined() ? upcast(bias) : bias));
    // The tensor cores' own short sums serve the forward pass, but not gradients.
    return at::_scaled_mm_out(out, a, b.t(), a_scale, b_scale, bias.defined() ? std::optional(bias) : std::nullopt, {},
                              out.scalar_type(), /*use_fast_accum=*/a.scalar_type() == at::kFloat8_e4m3fn);
  }

  at::Tensor narrow_;
  Fp8Ranges ranges_;
  Backend backend_;
  bool is_trained_;
};

}  // namespace

Quantized quantize(const at::Tensor& x, c10::ScalarType format, const Fp8Range& range, Backend backend) {
  const bool e5m2 = format == at::kFloat8_e5m2;
  require(x.dim() == 2 && x.size(0) % 16 == 0 && x.size(1) % 16 == 0,
          "fp8 needs widths, and a number of tokens in a micro-batch, that are multiples of 16; found ", x.sizes());
  require(x.scalar_type() == at::kBFloat16, "quantize: expected bf16, found ", x.scalar_type());
  const auto kernel = [&](const Tensors& inputs) {
    const at::Tensor input = dense(inputs[0]);
    Tensors outputs{at::empty(x.sizes(), x.options().dtype(format)),
                    at::empty({x.size(1), x.size(0)}, x.options().dtype(format)), at::empty({}, range.amax.options())};
    kernels::quantize(
        {x.size(0), as_int(x.size(1)), bits_of(input), e5m2, pointer<float>(range.limit), pointer<float>(range.amax),
         pointer<uint8_t>(outputs[0]), pointer<uint8_t>(outputs[1]), pointer<float>(outputs[2])},
        stream_of(x));
    return outputs;
  };
  const auto reference = [&](const Tensors& inputs) {
    const at::Tensor wide = upcast(inputs[0]);
    const float largest = e5m2 ? kernels::kLargestE5m2 : kernels::kLargestE4m3;
    range.amax.copy_(range.amax.fmax(wide.abs().max()));
    const at::Tensor limit = range.limit.defined() ? at::where(range.limit > 0, range.limit, range.amax) : range.amax;
    const at::Tensor factor = at::full_like(limit, largest) / limit.clamp_min(kernels::kLeastFp8Limit);
    const at::Tensor values = (wide * factor + wide * 0).clamp(-largest, largest).to(format);
    return Tensors{values, values.t().contiguous(), factor.reciprocal()};
  };
  const at::NoGradGuard no_gradients;
  const Tensors outputs = dispatch("quantize", backend, {x}, kernel, reference);
  return {outputs[0], outputs[1], outputs[2]};
}

at::Tensor fp8_linear(const LinearInputs& inputs, const at::Tensor& narrow, const Fp8Ranges& ranges, Backend backend,
                      const BorrowGradient& borrow) {
  return linear(inputs, Gating::none,
                std::make_shared<Fp8Products>(narrow, ranges, backend, inputs.weight.requires_grad()), borrow);
}

}  // namespace keel::ops
