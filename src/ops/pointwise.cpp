#include "ops/pointwise.hpp"

#include <ATen/ATen.h>

#include "kernels/pointwise/pointwise.hpp"
#include "ops/autograd.hpp"
#include "ops/deferred_gradients.hpp"
#include "ops/kernel_arguments.hpp"

namespace keel::ops {
namespace {

constexpr int64_t kResidentThreads = int64_t{132} * 1024;  // On an H100.

/// Of residual, weight, then the bias if it is `centered`, and perhaps an update: normed and, with an update, the sum.
Tensors add_norm_kernel(Tensors inputs, bool centered, double epsilon, c10::ScalarType dtype,
                        const NormHandovers& handovers) {
  for (at::Tensor& input : inputs) input = dense(input);
  const at::Tensor& residual = inputs[0];
  const bool adds = inputs.size() == (centered ? 4 : 3);
  const bool is_update = !adds && residual.scalar_type() == dtype;
  require_kernel_width("add_norm", residual.size(1), true);
  require((residual.scalar_type() == at::kFloat || is_update) && inputs[1].scalar_type() == at::kFloat &&
              (!adds || inputs.back().scalar_type() == dtype),
          "add_norm: the kernel takes an fp32 residual and weight, and an update in ", dtype);
  const bool keeps_output = kernels::norm_differentiates_its_output(element_of(dtype), centered);
  // The first of `saved` is the sum or the output.
  const auto problem_of = [=](const Tensors& saved) {
    return kernels::AddNorm{.element = element_of(dtype),
                            .rows = saved[0].size(0),
                            .width = as_int(saved[0].size(1)),
                            .epsilon = static_cast<float>(epsilon),
                            .weight = pointer<float>(saved[1]),
                            .sum = pointer<float>(saved[0]),
                            .normed = bits_of(saved[0]),
                            .inverse_rms = pointer<float>(saved[2]),
                            .mean = pointer<float>(saved[3])};
  };
  const auto forward = [&](Tensors& saved) {
    const auto per_row = [&] { return residual.new_empty({residual.size(0)}, at::kFloat); };
    const bool writes_sum = adds || (is_update && !keeps_output);
    saved = {writes_sum ? at::empty_like(residual, at::kFloat) : residual, inputs[1], per_row(),
             centered ? per_row() : at::Tensor()};
    const at::Tensor normed = at::empty_like(residual, dtype);
    kernels::AddNorm problem = problem_of(saved);
    problem.residual = is_update ? nullptr : pointer<float>(residual);
    problem.update = adds ? bits_of(inputs.back()) : is_update ? bits_of(residual) : nullptr;
    if (!writes_sum) problem.sum = nullptr;
    problem.bias = centered ? pointer<float>(inputs[2]) : nullptr;
    problem.normed = bits_of(normed);
    problem.early_rows = hand_over(normed, handovers.normed);
    kernels::add_norm_forward(problem, stream_of(residual));
    Tensors outputs = adds ? Tensors{normed, saved[0]} : Tensors{normed};
    if (keeps_output) saved[0] = normed;
    return outputs;
  };
  const auto backward = [=, is_trained = inputs[1].requires_grad()](const Tensors& saved, const Tensors& d_outputs) {
    const at::Tensor& sum = saved[0];
    const at::Tensor d_normed = d_outputs[0].defined() ? dense_rows(d_outputs[0]) : at::zeros_like(sum, dtype);
    const at::Tensor d_sum = adds ? dense(d_outputs[1]) : at::Tensor();
    const at::Tensor d_residual = is_update ? at::Tensor() : at::empty_like(sum, at::kFloat);
    const at::Tensor d_update = adds || is_update ? at::empty_like(sum, dtype) : at::Tensor();
    const int64_t blocks = kResidentThreads / ((sum.size(1) + 255) / 256 * 32);
    const at::Tensor parts = sum.new_empty({std::clamp<int64_t>(sum.size(0) / 2, 1, blocks), sum.size(1)}, at::kFloat);
    kernels::add_norm_backward(
        problem_of(saved),
        {pointer<float>(d_sum), rows_of(d_normed), pointer<float>(d_residual), bits_of(d_update), pointer<float>(parts),
         static_cast<int>(parts.size(0)), hand_over(d_update, handovers.d_update)},
        stream_of(sum));
    Tensors result{is_update ? d_update : d_residual, is_trained ? sum_parts(parts, saved[1]) : at::Tensor()};
    if (centered) result.push_back(d_normed.sum(0, false, at::kFloat));
    if (adds) result.push_back(d_update);
    return result;
  };
  return differentiable(inputs, forward, backward);
}

at::Tensor run_glu(const at::Tensor& input, bool gelu, const at::Tensor& d_out, at::Tensor result = {},
                   const at::Tensor& out = {}) {
  const int64_t width = input.size(1) / 2;
  if (!result.defined()) result = at::empty({input.size(0), d_out.defined() ? 2 * width : width}, input.options());
  kernels::glu({element_of(input.scalar_type()), gelu, input.size(0), static_cast<int>(width), bits_of(input),
                bits_of(d_out), bits_of(result), bits_of(out)},
               stream_of(input));
  return result;
}

at::Tensor gated_activation(const char* name, const at::Tensor& input, bool gelu, Backend backend) {
  require(input.dim() == 2 && input.size(1) % 2 == 0, name, ": expected [rows, 2 * width], found ", input.sizes());
  const auto kernel = [=](const Tensors& x) {
    require_kernel_width(name, x[0].size(1) / 2, false);
    const Tensors inputs{dense(x[0])};
    const auto forward = [&](Tensors& saved) {
      saved = inputs;
      return Tensors{run_glu(inputs[0], gelu, {})};
    };
    return differentiable(inputs, forward, [gelu](const Tensors& saved, const Tensors& d) {
      return Tensors{run_glu(saved[0], gelu, dense(d[0]))};
    });
  };
  const auto reference = [gelu](const Tensors& x) {
    const Tensors halves = x[0].chunk(2, 1);
    return Tensors{(gelu ? at::gelu(halves[0], "tanh") : at::silu(halves[0])) * halves[1]};
  };
  return dispatch(name, backend, {input}, kernel, reference)[0];
}

}  // namespace

void require_kernel_width(const char* name, int64_t width, bool is_normed) {
  require_of_shape(width % 8 == 0 && (!is_normed || width <= kernels::kMaxNormWidth), name,
                   ": the kernels take multiples of 8", is_normed ? concat(" up to ", kernels::kMaxNormWidth) : "",
                   ", found ", width);
}

Normed add_norm(const at::Tensor& residual, const at::Tensor& update, const at::Tensor& weight, double epsilon,
                c10::ScalarType dtype, Backend backend, const at::Tensor& bias, const NormHandovers& handovers) {
  require(residual.dim() == 2 && weight.sizes() == residual.sizes().slice(1) &&
              (!update.defined() || update.sizes() == residual.sizes()) &&
              (!bias.defined() || (bias.sizes() == weight.sizes() && bias.dtype() == weight.dtype())),
          "add_norm: expected residual and update [rows, width], and weight and bias [width], found ", residual.sizes(),
          " and ", weight.sizes());
  Tensors inputs{residual, weight, bias, update};
  std::erase_if(inputs, [](const at::Tensor& input) { return !input.defined(); });
  const auto reference = [&](const Tensors& x) {
    const at::Tensor sum = update.defined() ? x[0] + x.back() : upcast(x[0]);
    const at::Tensor centered = bias.defined() ? sum - sum.mean(1, true) : sum;
    at::Tensor normed = centered * (centered.square().mean(1, true) + epsilon).rsqrt() * x[1];
    if (bias.defined()) normed = normed + x[2];
    if (backend == Backend::reference) normed = normed.to(dtype);
    return update.defined() ? Tensors{normed, sum} : Tensors{normed};
  };
  const auto kernel = [&](const Tensors& x) { return add_norm_kernel(x, bias.defined(), epsilon, dtype, handovers); };
  const Tensors outputs = dispatch("add_norm", backend, inputs, kernel, reference);
  return {update.defined() ? outputs[1] : residual, outputs[0]};
}

at::Tensor gated(const at::Tensor& input, Gating gating, Backend backend) {
  if (gating == Gating::gelu) return at::gelu(input);
  const bool gelu = gating == Gating::geglu;
  return gating == Gating::none ? input : gated_activation(gelu ? "geglu" : "swiglu", input, gelu, backend);
}

at::Tensor gated_backward(const at::Tensor& input, Gating gating, const at::Tensor& d_out, const at::Tensor& out) {
  return run_glu(input, gating == Gating::geglu, d_out, input, out);
}

}  // namespace keel::ops
