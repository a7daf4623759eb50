#include "ops/linear.hpp"

#include <ATen/ATen.h>

#include "core/error.hpp"
#include "ops/autocast.hpp"
#include "ops/autograd.hpp"

namespace keel::ops {
namespace {

/// Of x, the weight and perhaps the bias.
at::Tensor linear_with_copy(const Tensors& inputs, Gating gating, const at::Tensor& narrow, at::Tensor* carried) {
  const bool has_bias = inputs.size() > 2;
  const auto forward = [&](Tensors& saved) {
    saved = {inputs[0]};
    return Tensors{at::linear(gated(inputs[0], gating, Backend::cuda), narrow,
                              has_bias ? inputs[2].to(narrow.dtype()) : at::Tensor())};
  };
  const auto backward = [=, needs_d_x = inputs[0].requires_grad()](const Tensors& saved, const Tensors& d_outputs) {
    const at::Tensor& d_y = d_outputs[0];
    const bool adds = carried != nullptr && carried->defined();
    Tensors d_inputs{{}, adds ? std::exchange(*carried, {}) : at::empty_like(narrow, at::kFloat)};
    at::Tensor x = saved[0];
    if (needs_d_x || gating != Gating::none) d_inputs[0] = d_y.mm(narrow);
    if (gating != Gating::none) {
      x = d_inputs[0];  // The activation takes the place of its gradient.
      d_inputs[0] = gated_backward(saved[0], gating, x, x);
    }
    multiply_into(d_inputs[1], d_y.t(), x, adds);
    if (has_bias) d_inputs.push_back(d_y.sum(0, false, at::kFloat));
    return d_inputs;
  };
  return differentiable(inputs, forward, backward)[0];
}

}  // namespace

// Only cuBLAS does that in one product.
void multiply_into(at::Tensor& sum, const at::Tensor& a, const at::Tensor& b, bool adds) {
  if (sum.is_cuda()) {
    adds ? at::addmm_out(sum, sum, a, b, at::kFloat) : at::mm_out(sum, a, b, at::kFloat);
  } else {
    adds ? sum.add_(a.mm(b)) : sum.copy_(a.mm(b));
  }
}

at::Tensor small_embedding(const at::Tensor& table, const at::Tensor& ids) {
  if (!table.is_cuda()) return at::embedding(table, ids);
  return differentiable(
      {table}, [&](Tensors&) { return Tensors{at::embedding(table, ids)}; },
      [ids, rows = table.size(0)](const Tensors&, const Tensors& d) {
        const at::Tensor one_hot = at::arange(rows, ids.options()).unsqueeze(1) == ids.flatten();
        return Tensors{one_hot.to(d[0].dtype()).mm(d[0].flatten(0, -2))};
      })[0];
}

at::Tensor mixed_linear(const at::Tensor& x, Gating gating, const at::Tensor& weight, const at::Tensor& bias,
                        WeightCopy& copy, Backend backend) {
  require(x.dim() == 2 && weight.dim() == 2 && x.size(1) == (gating == Gating::none ? 1 : 2) * weight.size(1),
          "mixed_linear: the input ", x.sizes(), " does not suit the weight ", weight.sizes());
  const Autocast exact = Autocast::off(x.device());
  Tensors inputs{x.to(copy.narrow.dtype()), weight};
  if (bias.defined()) inputs.push_back(bias);
  // A check passes other tensors for the weight, and must leave the carried gradient alone.
  const auto kernel = [&](const Tensors& in) {
    return Tensors{linear_with_copy(in, gating, copy.narrow, in[1].is_same(weight) ? &copy.carried_gradient : nullptr)};
  };
  const auto reference = [&](const Tensors& in) {
    return Tensors{at::linear(gated(upcast(in[0]), gating, Backend::reference), in[1], bias.defined() ? in[2] : bias)};
  };
  return dispatch("mixed_linear", backend, inputs, kernel, reference)[0];
}

}  // namespace keel::ops
