#pragma once

#include "guards/checks.hpp"
#include "guards/config.hpp"
#include "nn/pass.hpp"

namespace keel::guards {

/// non_finite_loss. Returns a bool scalar: the gradients are not finite, and this guard has not already said why.
[[nodiscard]] at::Tensor check_loss(Checks& checks, const GuardConfig& config, const at::Tensor& loss,
                                    const at::Tensor& gradient_norm);

/// non_finite_gradient. `norms` has each weight's gradient norm.
void check_gradients(Checks& checks, const GuardConfig& config, const at::Tensor& failed, const at::Tensor& norms,
                     const std::vector<nn::Parameter>& weights);

/// From the values of such norms: which weight the backward pass first gave a gradient that is not finite.
std::function<std::string(Record::Values norms)> first_bad_gradient(const std::vector<nn::Parameter>& weights);

/// skipped_steps: too many rejected steps in a row. `is_skipped` is a bool scalar.
void check_skipped_run(Checks& checks, const GuardConfig& config, const at::Tensor& is_skipped);

/// Runs `forward` with a probe on every module, and says where the first non-finite value is. It synchronises.
std::string trace_non_finite(const nn::Parameters& parameters, nn::Pass pass,
                             const std::function<void(const nn::Pass&)>& forward);

/// Empty if all are finite.
std::string first_non_finite_weight(const nn::Parameters& parameters);

}  // namespace keel::guards
