#include "ops/low_rank.hpp"

#include <ATen/ATen.h>

#include "ops/autograd.hpp"

namespace keel::ops {

// The large product adds the small one to its own fp32 sums, so the result is rounded once, with both in it.
at::Tensor low_rank_linear(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& bias, const at::Tensor& a,
                           const at::Tensor& b) {
  const c10::ScalarType dtype = weight.scalar_type();
  const Tensors inputs{x.to(dtype), a.to(dtype), b.to(dtype)};
  const auto forward = [&](Tensors& saved) {
    saved = {inputs[0], inputs[1], inputs[2], at::linear(inputs[0], inputs[1])};
    return Tensors{at::linear(saved[3], inputs[2], bias).addmm_(inputs[0], weight.t())};
  };
  const auto backward = [weight, needs_d_x = x.requires_grad()](const Tensors& saved, const Tensors& d_outputs) {
    const at::Tensor& d_y = d_outputs[0];
    const at::Tensor d_thin = d_y.mm(saved[2]);
    return Tensors{needs_d_x ? d_thin.mm(saved[1]).addmm_(d_y, weight) : at::Tensor(), d_thin.t().mm(saved[0]),
                   d_y.t().mm(saved[3])};
  };
  return differentiable(inputs, forward, backward)[0];
}

}  // namespace keel::ops
