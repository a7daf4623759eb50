#pragma once

#include "guards/divergence.hpp"
#include "guards/gates.hpp"
#include "guards/growth.hpp"
#include "guards/step_guards.hpp"
#include "precision/loss_scale.hpp"

namespace keel::operators {

/// keel's guards in a training loop that is not keel's: what the installed api::Guards and Python's keel.Guards share.
/// Only judge() waits for the device.
class LoopGuards {
 public:
  /// Of texts such as "guards.loss_spike=skip".
  static guards::GuardConfig read(const Strings& settings);

  LoopGuards(const nn::NamedTensors& parameters, const guards::GuardConfig& config, bool has_loss_scale);

  /// token_bounds. Returns `ids` clamped into the vocabulary.
  at::Tensor tokens(const at::Tensor& ids, int64_t vocabulary);
  /// The same for ids that a compiled model has checked. `report` is int64 [4]: how many were bad, and the first of
  /// them with its row and column. It is cleared.
  void token_report(const std::string& name, const at::Tensor& report, int64_t vocabulary);

  /// `gates` is [batch, length, heads, 3], and `input` [batch, length, width].
  void gates(const std::string& layer, const at::Tensor& gates, const at::Tensor& input);

  void autocast_switched(const std::string& message);

  /// Ends a step. With a loss scale, `scale` is its value, which the gradients carry unless `is_unscaled`.
  /// With `max_norm`, finite gradients are clipped to that joint norm, while the host reads the checks.
  std::vector<guards::Event> judge(const at::Tensor& loss, const at::Tensor& scale = {}, bool is_unscaled = false,
                                   std::optional<double> max_norm = std::nullopt);

 private:
  guards::Checks& checks() { return current_ ? *current_ : current_.emplace(step_.begin_step()); }
  std::optional<guards::Event> check_divergence(double loss, bool applied);

  std::shared_ptr<guards::GateMonitor> gates_ = std::make_shared<guards::GateMonitor>();
  std::optional<precision::LossScaleConfig> loss_scale_;
  guards::StepGuards step_;
  std::optional<guards::Checks> current_;

  guards::LossTrend trend_;
  guards::GrowthHistory growth_;
  int64_t steps_ = 0;
  int64_t vocabulary_ = 0;  // The largest that a check of tokens was given.
  int64_t healthy_step_ = 0;
  bool has_reported_divergence_ = false;
};

}  // namespace keel::operators
