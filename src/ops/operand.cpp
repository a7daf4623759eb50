#include "ops/operand.hpp"

#include <ATen/ATen.h>

#include "ops/kernel_arguments.hpp"

namespace keel::ops {
namespace {

using Of = kernels::Quantize::Of;

bool has_fp8(const Forms& forms) { return forms.rows || forms.columns; }

void require_fp8_input(const at::Tensor& x, int64_t width) {
  require_fp8_shape({x.size(0), width});
  require(x.scalar_type() == at::kBFloat16, "fp8: expected bf16, found ", x.scalar_type());
}

Operand reference_fp8(const at::Tensor& x, const Forms& forms) {
  const at::Tensor& given_limit = forms.range.limit;
  const at::Tensor& amax = forms.range.amax;
  const at::Tensor wide = upcast(x);
  const float largest = forms.is_gradient ? kernels::kLargestE5m2 : kernels::kLargestE4m3;
  amax.copy_(amax.fmax(wide.abs().max()));
  const at::Tensor limit = given_limit.defined() ? at::where(given_limit > 0, given_limit, amax) : amax;
  at::Tensor factor = at::full_like(limit, largest) / limit.clamp_min(kernels::kLeastFp8Limit);
  at::Tensor scale = factor.reciprocal();
  if (!given_limit.defined()) {
    scale = (factor.view(at::kInt) & kernels::kExponentBits).view(at::kFloat).reciprocal();
    if (const at::Tensor& step = forms.range.step; step.defined())
      scale *= 1 + (step * kernels::kDitherStride % kernels::kDitherLevels).to(at::kFloat) / kernels::kDitherLevels;
    factor = scale.reciprocal();
  }
  const at::Tensor values = (wide * factor + wide * 0).clamp(-largest, largest).to(format_of(forms));
  return {x, values, forms.columns ? values.t().contiguous() : at::Tensor(), scale};
}

}  // namespace

Operand operand(const at::Tensor& x, Gating gating, const Forms& forms, Backend backend, const at::Tensor& packed) {
  const at::NoGradGuard no_gradients;
  if (!has_fp8(forms)) return {gated(x, gating, backend)};
  // A check looks at the activation and at its conversion apart.
  if (gating != Gating::none && backend != Backend::cuda)
    return operand(gated(x, gating, backend), Gating::none, forms, backend);
  const int64_t width = x.size(1) / (gating == Gating::none ? 1 : 2);
  require_fp8_input(x, width);
  if (backend == Backend::reference) return reference_fp8(x, forms);
  const at::Tensor input = dense(x);
  const at::Tensor rows = take_over(x, forms.range);
  Forms lacking = forms;
  lacking.rows &= !rows.defined();
  Operand result = allocate_operand(x, width, lacking, gating == Gating::none ? x : at::Tensor());
  if (rows.defined()) result.rows = rows;
  const Of of = gating != Gating::none ? Of::gated : forms.is_gradient ? Of::gradient : Of::values;
  kernels::quantize({of,
                     gating == Gating::geglu,
                     x.size(0),
                     as_int(width),
                     bits_of(input),
                     nullptr,
                     target_of(result, forms.range),
                     {},
                     forms.is_measured || rows.defined(),
                     rows.defined(),
                     packed_of(packed)},
                    stream_of(x));
  const auto listed = [&](const Operand& own) {
    return Tensors{forms.rows ? own.rows : own.columns, forms.columns ? own.columns : own.rows, own.scale};
  };
  dispatch(
      "quantize", backend, {x}, [&](const Tensors&) { return listed(result); },
      [&](const Tensors&) { return listed(reference_fp8(x, forms)); });
  return result;
}

std::pair<Operand, Operand> gated_operands(const at::Tensor& x, Gating gating, const at::Tensor& d_gated,
                                           const Forms& of_gradient, const Forms& of_activation) {
  const at::Tensor again = of_activation.wide || (of_activation.columns && !is_packed(x)) ? d_gated : at::Tensor();
  if (!is_packed(x)) return {{gated_backward(x, gating, d_gated, again)}, {again}};
  Forms lacking = of_gradient;
  lacking.rows = false;
  Operand gradient = allocate_operand(d_gated, x.size(1), lacking);
  gradient.rows = x.slice(0, 0, d_gated.size(0)).view(format_of(of_gradient));
  Operand activation = allocate_operand(d_gated, d_gated.size(1), of_activation, again);
  kernels::quantize({.of = Of::gated_gradient,
                     .gelu = gating == Gating::geglu,
                     .rows = d_gated.size(0),
                     .width = as_int(d_gated.size(1)),
                     .d_out = bits_of(d_gated),
                     .target = target_of(gradient, of_gradient.range),
                     .again = target_of(activation, of_activation.range),
                     .packed = packed_of(x)},
                    stream_of(x));
  return {std::move(gradient), std::move(activation)};
}

Operand completed(Operand x, const Forms& forms) {
  if ((!forms.rows || x.rows.defined()) && (!forms.columns || x.columns.defined())) return x;
  if (!x.rows.defined()) return operand(x.wide, Gating::none, forms, Backend::cuda);
  x.columns = x.rows.new_empty({x.rows.size(1), x.rows.size(0)});
  kernels::quantize({.of = forms.is_gradient ? Of::gradient : Of::values,
                     .rows = x.rows.size(0),
                     .width = as_int(x.rows.size(1)),
                     .target = target_of(x, forms.range),
                     .is_measured = true,
                     .has_rows = true},
                    stream_of(x.rows));
  return x;
}

}  // namespace keel::ops
