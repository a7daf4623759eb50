#include "ops/vae_loss.hpp"

#include <ATen/ATen.h>

#include "kernels/vae/vae_loss.hpp"
#include "ops/autograd.hpp"
#include "ops/cross_entropy.hpp"
#include "ops/deferred_gradients.hpp"
#include "ops/kernel_arguments.hpp"

namespace keel::ops {
namespace {

/// Of the figures after the loss.
constexpr std::array<const char*, kernels::kVaeFigures - 1> kVaeSumNames{
    "formula",   "tc",   "magpie",       "stoichiometry", "kl_loss",      "kl",
    "saturated", "rows", "rows_with_tc", "tokens",        "right_tokens", "exact_forced"};

at::Tensor smooth_error(const at::Tensor& predicted, const at::Tensor& target, double smoothing) {
  return at::smooth_l1_loss(upcast(predicted), target, at::Reduction::None, smoothing);
}

Tensors reference_vae_figures(const VaePredictions& x, const VaeTargets& targets, const VaeWeights& weight) {
  const at::Tensor real = targets.counted.select(1, 0);
  const auto over_rows = [&](const at::Tensor& values) { return at::where(real, values, 0).sum(); };
  const at::Tensor formula = formula_loss(x.logits, targets);
  const at::Tensor tc = tc_loss(x.tc, targets);
  const at::Tensor magpie = over_rows(smooth_error(x.magpie, targets.magpie, 1).mean(1));
  const at::Tensor& shares = targets.composition;
  const at::Tensor stoichiometry =
      over_rows((shares.xlogy(shares) - shares * upcast(x.stoichiometry).log_softmax(1)).sum(1));
  const at::Tensor unit_kl = 0.5 * (x.mean.square() + x.log_variance.exp() - x.log_variance - 1);
  const at::Tensor kl = over_rows(unit_kl.clamp_min(weight.free_bits).sum(1));
  const at::Tensor per_row =
      weight.formula * formula + weight.magpie * magpie + weight.stoichiometry * stoichiometry + weight.kl * kl;
  const at::Tensor predicted = x.logits.argmax(2);
  return {per_row / weight.rows + weight.tc * tc / weight.rows_with_tc,
          formula,
          tc,
          magpie,
          stoichiometry,
          kl,
          over_rows(unit_kl.sum(1)),
          targets.saturated.sum(),
          real.sum(),
          targets.has_tc.sum(),
          targets.counted.sum(),
          ((predicted == targets.labels) & targets.counted).sum(),
          exact_rows(predicted, targets)};
}

/// `inputs` are the predictions in their order. Only the first figure has a gradient.
Tensors kernel_vae_figures(Tensors inputs, VaeTargets targets, const VaeWeights& weight) {
  for (size_t i = 1; i < inputs.size(); ++i) inputs[i] = inputs[i].contiguous();
  auto& [labels, counted, has_tc, tc, magpie, composition, saturated] = targets;
  for (at::Tensor* target : {&labels, &counted, &has_tc, &tc, &magpie, &composition, &saturated})
    *target = target->contiguous();
  const at::Tensor& logits = inputs[0];
  const auto are = [](c10::ScalarType type, const Tensors& some) {
    return std::ranges::all_of(some, [&](const at::Tensor& one) { return one.scalar_type() == type; });
  };
  require(logits.stride(2) == 1 && logits.stride(0) == logits.size(1) * logits.stride(1) &&
              are(logits.scalar_type(), {inputs[1], inputs[2]}) &&
              are(at::kFloat, {inputs[3], inputs[4], inputs[5], tc, magpie, composition, weight.kl}),
          "vae_loss: the kernel takes evenly spaced logits, the heads' outputs in their type, and all else in fp32");

  const auto problem_of = [targets, weight](const Tensors& x, const Tensors& gradients) {
    const auto narrow = [&](size_t i) {
      return kernels::VaeLoss::Prediction<uint16_t>{bits_of(x[i]), bits_of(gradients[i]), as_int(x[i].size(-1))};
    };
    const auto wide = [&](size_t i) {
      return kernels::VaeLoss::Prediction<float>{pointer<float>(x[i]), pointer<float>(gradients[i]),
                                                 as_int(x[i].numel() / x[i].size(0))};
    };
    return kernels::VaeLoss{.element = element_of(x[0].scalar_type()),
                            .rows = as_int(x[0].size(0)),
                            .length = as_int(x[0].size(1)),
                            .logit_stride = x[0].stride(1),
                            .logits = narrow(0),
                            .magpie = narrow(1),
                            .stoichiometry = narrow(2),
                            .tc = wide(3),
                            .mean = wide(4),
                            .log_variance = wide(5),
                            .labels = pointer<int64_t>(targets.labels),
                            .counted = pointer<bool>(targets.counted),
                            .has_tc = pointer<bool>(targets.has_tc),
                            .saturated = pointer<bool>(targets.saturated),
                            .true_tc = pointer<float>(targets.tc),
                            .true_magpie = pointer<float>(targets.magpie),
                            .composition = pointer<float>(targets.composition),
                            .formula_weight = static_cast<float>(weight.formula),
                            .tc_weight = static_cast<float>(weight.tc),
                            .magpie_weight = static_cast<float>(weight.magpie),
                            .stoichiometry_weight = static_cast<float>(weight.stoichiometry),
                            .free_bits = static_cast<float>(weight.free_bits),
                            .kl_weight = pointer<float>(weight.kl),
                            .step_rows = pointer<int64_t>(weight.rows),
                            .step_rows_with_tc = pointer<int64_t>(weight.rows_with_tc)};
  };
  Tensors figures;
  const auto forward = [&](Tensors& saved) {
    saved = inputs;
    const at::Tensor by_row = inputs[3].new_empty({logits.size(0), kernels::kVaeFigures, kernels::kVaeFigureStride});
    kernels::VaeLoss problem = problem_of(inputs, Tensors(inputs.size()));
    problem.figures = pointer<float>(by_row);
    kernels::vae_loss(problem, stream_of(by_row));
    figures = sum_parts(by_row).select(1, 0).unbind();
    return Tensors{figures[0].detach()};
  };
  const Tensors loss = differentiable(inputs, forward, [problem_of](const Tensors& saved, const Tensors& d_loss) {
    Tensors gradients;
    for (const at::Tensor& x : saved) gradients.push_back(x.new_empty(x.sizes()));
    kernels::VaeLoss problem = problem_of(saved, gradients);
    problem.d_loss = pointer<float>(d_loss[0]);
    kernels::vae_loss(problem, stream_of(d_loss[0]));
    return gradients;
  });
  figures[0] = loss[0];
  return figures;
}

}  // namespace

at::Tensor formula_loss(const at::Tensor& logits, const VaeTargets& targets) {
  return at::where(targets.counted.flatten(), cross_entropy(logits.flatten(0, 1), targets.labels.flatten()), 0).sum();
}

at::Tensor tc_loss(const at::Tensor& predicted, const VaeTargets& targets) {
  return at::where(targets.has_tc, smooth_error(predicted, targets.tc.expand_as(predicted), kernels::kTcSmoothing), 0)
      .sum(-1);
}

at::Tensor exact_rows(const at::Tensor& predicted, const VaeTargets& targets) {
  return (((predicted == targets.labels) | ~targets.counted).all(1) & targets.counted.select(1, 0)).sum();
}

VaeLoss vae_loss(const VaePredictions& predictions, const VaeTargets& targets, const VaeWeights& weights,
                 Backend backend) {
  // The last call is the one on the predictions themselves.
  Tensors figures;
  const auto kernel = [&](const Tensors& x) { return Tensors{(figures = kernel_vae_figures(x, targets, weights))[0]}; };
  const auto reference = [&](const Tensors& x) {
    return Tensors{(figures = reference_vae_figures({x[0], x[1], x[2], x[3], x[4], x[5]}, targets, weights))[0]};
  };
  const auto& [logits, magpie, stoichiometry, tc, mean, log_variance] = predictions;
  VaeLoss result{
      dispatch("vae_loss", backend, {logits, magpie, stoichiometry, tc, mean, log_variance}, kernel, reference)[0]};
  for (size_t i = 1; i < figures.size(); ++i) result.sums.emplace_back(kVaeSumNames.at(i - 1), figures[i].detach());
  return result;
}

}  // namespace keel::ops
