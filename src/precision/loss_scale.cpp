#include "precision/loss_scale.hpp"

#include <ATen/ATen.h>

#include "guards/non_finite.hpp"

namespace keel::precision {
namespace {

using guards::Checks;
using guards::Record;

constexpr double kLargestScale = 0x1p24;

void check_overflow(const LossScaleConfig& config, Checks& checks, const guards::GuardConfig& policies,
                    const at::Tensor& overflowed, const at::Tensor& norms, const std::vector<nn::Parameter>& weights) {
  const at::Tensor scale = checks.state("loss_scale", {}, config.initial);
  const ops::Tensors details{scale.clone(), norms};
  const auto culprit = guards::first_bad_gradient(weights);
  checks.add("loss_scale_floor", policies.loss_scale_floor, overflowed & (scale <= config.floor), details,
             [=](Record::Values values) {
               return concat(culprit(values.subspan(1)), " even with the loss scale at its floor of ", values[0],
                             ". A smaller scale will not cure that; try train.precision=bf16 or --detect-anomaly");
             });
  checks.add("fp16_overflow", policies.fp16_overflow, overflowed, details, [=](Record::Values values) {
    return concat(culprit(values.subspan(1)), " at a loss scale of ", values[0]);
  });

  const at::Tensor calm = checks.state("loss_scale_calm_steps");
  const at::Tensor grows = calm >= static_cast<double>(config.growth_steps - 1);
  const at::Tensor next = at::where(overflowed, scale / 2, at::where(grows, scale * 2, scale));
  checks.update(scale, next.clamp(config.floor, kLargestScale), Checks::When::not_stopped);
  checks.update(calm, (calm + 1).masked_fill(overflowed | grows, 0), Checks::When::not_stopped);
}

}  // namespace

LossScaleConfig LossScaleConfig::read(Config& config) {
  LossScaleConfig result;
  const Range range{.low = 0x1p-24, .high = kLargestScale};
  result.initial = config.number("train.loss_scale.initial", result.initial, range);
  result.floor = config.number("train.loss_scale.floor", result.floor, range);
  config.check(result.floor <= result.initial, "train.loss_scale.floor", "it is above train.loss_scale.initial");
  result.growth_steps = config.integer("train.loss_scale.growth_steps", result.growth_steps, 1, 1 << 20);
  return result;
}

at::Tensor loss_scale(Checks& checks, const std::optional<LossScaleConfig>& config, c10::Device device) {
  return config ? checks.state("loss_scale", {}, config->initial).clone() : at::ones({}, device);
}

guards::GradientCheck overflow_check(const std::optional<LossScaleConfig>& config) {
  return config ? guards::GradientCheck(std::bind_front(check_overflow, *config)) : guards::check_gradients;
}

}  // namespace keel::precision
