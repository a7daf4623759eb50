#include "guards/step_guards.hpp"

#include <ATen/ATen.h>

#include "guards/non_finite.hpp"
#include "guards/spikes.hpp"

namespace keel::guards {

StepGuards::StepGuards(std::vector<nn::Parameter> parameters, const GuardConfig& config, Monitors monitors,
                       GradientCheck check_gradients)
    : parameters_(std::move(parameters)),
      config_(config),
      monitors_(std::move(monitors)),
      check_gradients_(std::move(check_gradients)),
      stopped_(at::zeros({}, at::dtype(at::kBool).device(parameters_.at(0).value.device()))) {}

void StepGuards::attach_monitors(nn::Pass& pass) const {
  for (const auto& monitor : monitors_) monitor->attach(pass);
}

nn::NamedTensors StepGuards::check_monitors(Checks& checks) const {
  nn::NamedTensors metrics;
  for (const auto& monitor : monitors_) std::ranges::move(monitor->check(checks, config_), std::back_inserter(metrics));
  return metrics;
}

Decision StepGuards::end_step(Checks& checks, const at::Tensor& loss, const at::Tensor& scaled_norms,
                              const at::Tensor& scale, const std::function<void()>& all_reduce_flags) {
  const at::Tensor norms = scaled_norms / scale;
  const at::Tensor norm = norms.norm();
  const at::Tensor non_finite = check_loss(checks, config_, loss, norm);
  check_gradients_(checks, config_, non_finite, norms, parameters_);
  check_spikes(checks, config_, loss, norm);
  if (all_reduce_flags) all_reduce_flags();
  const at::Tensor is_skipped = checks.any(Action::skip);
  check_skipped_run(checks, config_, is_skipped);

  stopped_.logical_or_(checks.any(Action::stop));
  const at::Tensor rejected = stopped_ | is_skipped;
  checks.commit(rejected, stopped_);
  return {norm, rejected, norms};
}

void StepGuards::load_state(const std::string& name, const at::Tensor& value) {
  state_[name] = value.to(stopped_.device(), at::kFloat, /*non_blocking=*/false, /*copy=*/true);
}

}  // namespace keel::guards
