#pragma once

#include "guards/config.hpp"
#include "guards/monitor.hpp"

namespace keel::guards {

/// Whether the optimizer may take a step. All are on the device.
struct Decision {
  at::Tensor gradient_norm;  ///< Without the loss scale.
  at::Tensor rejected;
  at::Tensor gradient_norms;  ///< Of each parameter.
};

/// What judges gradients that are not finite. `norms` has that of each of the `weights`.
using GradientCheck = std::function<void(Checks&, const GuardConfig&, const at::Tensor& non_finite,
                                         const at::Tensor& norms, const std::vector<nn::Parameter>& weights)>;

/// The guards that every training step has, and the state that they carry from step to step. keel's trainer and the
/// installed api::Guards both run on it. Nothing here waits for the device.
class StepGuards {
 public:
  /// `parameters` are the trainable ones.
  StepGuards(std::vector<nn::Parameter> parameters, const GuardConfig& config, Monitors monitors,
             GradientCheck check_gradients);

  [[nodiscard]] const GuardConfig& config() const { return config_; }
  [[nodiscard]] const std::vector<nn::Parameter>& parameters() const { return parameters_; }

  Checks begin_step(ops::Backend backend = ops::Backend::reference) { return {stopped_.device(), state_, backend}; }

  void attach_monitors(nn::Pass& pass) const;
  /// After the forward pass. Returns the monitors' metrics.
  [[nodiscard]] nn::NamedTensors check_monitors(Checks& checks) const;

  /// After the backward pass: checks the loss and the gradients' norms, which carry `scale`, and updates the state.
  /// With several ranks, `all_reduce_flags` makes every rank's checks count on all.
  Decision end_step(Checks& checks, const at::Tensor& loss, const at::Tensor& scaled_norms, const at::Tensor& scale,
                    const std::function<void()>& all_reduce_flags = {});

  /// After a stop every step is rejected, so that those already queued change nothing. This ends that.
  void clear_stop() { stopped_.zero_(); }

  /// As before the first step. A graph that was captured earlier must not be replayed.
  void reset() {
    state_.clear();
    clear_stop();
  }

  /// Which guards have state depends on the policies, and those may change on resuming. So any names are taken.
  [[nodiscard]] const nn::TensorMap& state_dict() const { return state_; }
  void load_state(const std::string& name, const at::Tensor& value);

 private:
  std::vector<nn::Parameter> parameters_;
  GuardConfig config_;
  Monitors monitors_;
  GradientCheck check_gradients_;
  nn::TensorMap state_;
  at::Tensor stopped_;
};

}  // namespace keel::guards
