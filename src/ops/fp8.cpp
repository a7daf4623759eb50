#include "ops/fp8.hpp"

#include <ATen/ATen.h>

#include "kernels/pointwise/pointwise.hpp"
#include "ops/autocast.hpp"
#include "ops/autograd.hpp"
#include "ops/kernel_arguments.hpp"

namespace keel::ops {
namespace {

/// a * b^T
at::Tensor fp8_product(const at::Tensor& a, const at::Tensor& a_scale, const at::Tensor& b, const at::Tensor& b_scale,
                       c10::ScalarType dtype, Backend backend, const at::Tensor& bias = {}) {
  const Autocast exact = Autocast::off(a.device());
  if (a.is_cuda() && backend != Backend::reference) {
    // The tensor cores' own short sums serve the forward pass, but not gradients.
    return at::_scaled_mm(a, b.t(), a_scale, b_scale, bias.defined() ? std::optional(bias.to(dtype)) : std::nullopt, {},
                          dtype,
                          /*use_fast_accum=*/a.scalar_type() == at::kFloat8_e4m3fn);
  }
  return at::linear(a.to(at::kFloat) * a_scale, b.to(at::kFloat) * b_scale, bias).to(dtype);
}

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

at::Tensor fp8_linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias, const Fp8Ranges& ranges,
                      Backend backend, const at::Tensor& narrow) {
  Tensors inputs{x.to(at::kBFloat16), weight};
  if (bias.defined()) inputs.push_back(bias);
  const auto forward = [&](Tensors& saved) {
    const Quantized a = quantize(inputs[0], at::kFloat8_e4m3fn, ranges.input, backend);
    const Quantized w =
        quantize(narrow.defined() ? narrow : weight.to(at::kBFloat16), at::kFloat8_e4m3fn, ranges.weight, backend);
    saved = {a.transposed, a.scale, w.transposed, w.scale};
    return Tensors{fp8_product(a.values, a.scale, w.values, w.scale, at::kBFloat16, backend, bias)};
  };
  const auto backward = [backend, range = ranges.d_output, has_bias = bias.defined()](const Tensors& saved,
                                                                                      const Tensors& d_outputs) {
    const Quantized d = quantize(d_outputs[0], at::kFloat8_e5m2, range, backend);
    Tensors d_inputs{fp8_product(d.values, d.scale, saved[2], saved[3], at::kBFloat16, backend),
                     fp8_product(d.transposed, d.scale, saved[0], saved[1], at::kFloat, backend)};
    if (has_bias) d_inputs.push_back(d_outputs[0].sum(0, false, at::kFloat));
    return d_inputs;
  };
  return differentiable(inputs, forward, backward)[0];
}

}  // namespace keel::ops
