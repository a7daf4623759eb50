#include "ops/cross_entropy.hpp"

#include <ATen/ATen.h>

#include "core/error.hpp"
#include "kernels/pointwise/pointwise.hpp"
#include "ops/autograd.hpp"
#include "ops/kernel_arguments.hpp"

namespace keel::ops {
namespace {

at::Tensor kernel_cross_entropy(const at::Tensor& logits, const at::Tensor& labels, int64_t vocabulary) {
  // The kernel reads rows in runs of 8.
  const int64_t missing = -logits.size(1) & 7;
  const at::Tensor padded = dense(missing == 0 ? logits : at::constant_pad_nd(logits, {0, missing}));
  const auto problem_of = [vocabulary](const at::Tensor& values) {
    return kernels::Logits{element_of(values.scalar_type()), values.size(0), as_int(values.size(1)), as_int(vocabulary),
                           bits_of(values)};
  };
  const auto forward = [&](Tensors& saved) {
    saved = {padded, labels.contiguous()};
    const at::Tensor lse = at::empty(labels.sizes(), logits.options().dtype(at::kFloat));
    kernels::Logits problem = problem_of(padded);
    problem.lse = pointer<float>(lse);
    kernels::cross_entropy(problem, stream_of(lse));
    return Tensors{lse - padded.slice(1, 0, vocabulary).gather(1, labels.unsqueeze(1)).squeeze(1)};
  };
  return differentiable({padded}, forward, [problem_of](const Tensors& saved, const Tensors& d_outputs) {
    const at::Tensor d_losses = d_outputs[0].contiguous();
    const at::Tensor d_logits = at::empty_like(saved[0]);
    kernels::Logits problem = problem_of(saved[0]);
    problem.labels = pointer<int64_t>(saved[1]);
    problem.d_losses = pointer<float>(d_losses);
    problem.d_values = bits_of(d_logits);
    kernels::cross_entropy(problem, stream_of(d_logits));
    return Tensors{d_logits};
  })[0];
}

}  // namespace

at::Tensor cross_entropy(const at::Tensor& logits, const at::Tensor& labels, int64_t vocabulary, Backend backend) {
  require(logits.dim() == 2 && vocabulary <= logits.size(1) && labels.sizes() == logits.sizes().slice(0, 1) &&
              labels.scalar_type() == at::kLong,
          "cross_entropy: expected logits [rows, at least ", vocabulary, "] and int64 labels [rows], found ",
          logits.sizes(), " and ", labels.sizes());
  return dispatch(
      "cross_entropy", backend, {logits},
      [&](const Tensors& x) { return Tensors{kernel_cross_entropy(x[0], labels, vocabulary)}; },
      [&](const Tensors& x) { return Tensors{cross_entropy(x[0].slice(1, 0, vocabulary), labels)}; })[0];
}

at::Tensor cross_entropy(const at::Tensor& logits, const at::Tensor& labels) {
  const at::Tensor log_probabilities =
      logits.log_softmax(1, logits.scalar_type() == at::kDouble ? at::kDouble : at::kFloat);
  return at::nll_loss(log_probabilities, labels, {}, at::Reduction::None);
}

at::Tensor linear_cross_entropy(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& labels,
                                int64_t vocabulary, int64_t chunk_values, Backend backend) {
  require(x.dim() == 2 && weight.dim() == 2 && x.size(1) == weight.size(1) && labels.sizes() == x.sizes().slice(0, 1) &&
              vocabulary <= weight.size(0),
          "linear_cross_entropy: expected x [rows, width], weight [at least ", vocabulary,
          ", width] and labels [rows], found ", x.sizes(), ", ", weight.sizes(), " and ", labels.sizes());
  const int64_t rows = std::max<int64_t>(chunk_values / weight.size(0) / 8 * 8, 1);
  const auto losses = [vocabulary, backend](const at::Tensor& part, const at::Tensor& table,
                                            const at::Tensor& targets) {
    return cross_entropy(at::linear(part, table), targets, vocabulary, backend);
  };
  // Cast once. The weight's gradient is still summed over the chunks in the weight's own type.
  const auto forward = [&](Tensors& saved) {
    saved = {x, weight.to(x.scalar_type()), labels};
    Tensors parts;
    for (int64_t first = 0; first < x.size(0); first += rows) {
      parts.push_back(losses(x.slice(0, first, first + rows), saved[1], labels.slice(0, first, first + rows)));
    }
    return Tensors{at::cat(parts)};
  };
  const auto backward = [=, weight_type = weight.scalar_type(), is_frozen = !weight.requires_grad()](
                            const Tensors& saved, const Tensors& d_outputs) {
    Tensors d_x;
    at::Tensor d_weight = is_frozen ? at::Tensor() : at::zeros_like(saved[1], weight_type);
    for (int64_t first = 0; first < saved[0].size(0); first += rows) {
      const auto part = [&](const at::Tensor& all) { return all.slice(0, first, first + rows); };
      const Tensors leaves = detached_leaves({part(saved[0]), saved[1]});
      leaves[1].requires_grad_(!is_frozen);
      const at::Tensor loss = (at::AutoGradMode(true), losses(leaves[0], leaves[1], part(saved[2])));
      const Tensors parts = gradients({loss}, leaves, {part(d_outputs[0])});
      d_x.push_back(parts[0]);
      if (!is_frozen) d_weight += parts[1];
    }
    return Tensors{at::cat(d_x), d_weight};
  };
  return differentiable({x, weight}, forward, backward)[0];
}

}  // namespace keel::ops
