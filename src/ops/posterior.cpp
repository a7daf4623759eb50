#include "ops/posterior.hpp"

#include <ATen/ATen.h>

#include "kernels/vae/posterior.hpp"
#include "ops/autograd.hpp"
#include "ops/kernel_arguments.hpp"

namespace keel::ops {
namespace {

Tensors kernel_posterior(const Tensors& inputs, double limit, const at::Tensor& noise, at::Tensor& saturated) {
  require(inputs[0].dtype() == inputs[1].dtype() && noise.scalar_type() == at::kFloat &&
              inputs[0].sizes() == noise.sizes() && inputs[1].sizes() == noise.sizes(),
          "posterior: expected a mean and a log-variance of one type, and fp32 noise of their shape");
  const auto problem_of = [limit, noise](const Tensors& x, const Tensors& results) {
    return kernels::Posterior{element_of(x[0].scalar_type()),
                              noise.numel(),
                              static_cast<float>(limit),
                              bits_of(x[0]),
                              bits_of(x[1]),
                              pointer<float>(noise),
                              pointer<float>(results[0]),
                              pointer<float>(results[1]),
                              pointer<float>(results[2])};
  };
  const auto forward = [&](Tensors& saved) {
    saved = inputs;
    Tensors results{at::empty_like(noise), at::empty_like(noise), at::empty_like(noise)};
    kernels::Posterior problem = problem_of(inputs, results);
    problem.saturated = pointer<bool>(saturated = at::empty_like(noise, at::kBool));
    kernels::sample_posterior(problem, stream_of(noise));
    return results;
  };
  return differentiable(inputs, forward, [problem_of, noise](const Tensors& saved, Tensors d) {
    for (at::Tensor& gradient : d) gradient = gradient.defined() ? gradient.contiguous() : at::zeros_like(noise);
    Tensors gradients{at::empty_like(saved[0]), at::empty_like(saved[1])};
    kernels::Posterior problem = problem_of(saved, d);
    problem.d_narrow_mean = bits_of(gradients[0]);
    problem.d_raw = bits_of(gradients[1]);
    kernels::sample_posterior(problem, stream_of(noise));
    return gradients;
  });
}

}  // namespace

Posterior bounded_posterior(const at::Tensor& mean, const at::Tensor& raw, double limit, const at::Tensor& noise,
                            Backend backend) {
  at::Tensor saturated;  // The last call is the one on the arguments themselves.
  const auto kernel = [&](const Tensors& x) {
    return kernel_posterior({x[0].contiguous(), x[1].contiguous()}, limit, noise.contiguous(), saturated);
  };
  const auto reference = [&](const Tensors& x) {
    const at::Tensor wide = upcast(x[0]);
    const at::Tensor relative = upcast(x[1]) / limit;
    const at::Tensor log_variance = relative.tanh() * limit;
    saturated = relative.detach().abs() > kernels::kSaturatedFrom;
    return Tensors{wide, log_variance, noise.defined() ? wide + (0.5 * log_variance).exp() * noise : wide};
  };
  const Tensors found =
      dispatch("posterior", noise.defined() ? backend : Backend::reference, {mean, raw}, kernel, reference);
  return {found[0], found[1], found[2], saturated};
}

}  // namespace keel::ops
