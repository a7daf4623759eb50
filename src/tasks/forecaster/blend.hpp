#pragma once

#include "tasks/forecaster/sampler.hpp"

namespace keel::tasks::forecast {

/// Mixes a model's median with the baselines, and stretches its quantiles around the result, by how past forecasts of
/// one group have fared. Both depend on the series and on the step ahead.
class Blend {
 public:
  /// `record` are forecasts from evenly spaced origins, with the baselines', and `truth` is what came. From each of the
  /// rising `starts` on, the blend knows the rows before that one. Without `trusts_model` it mixes only the baselines.
  Blend(const Forecasts& record, const at::Tensor& truth, const at::Tensor& floors, const std::vector<int64_t>& starts,
        bool trusts_model = true);

  /// Their origins must not lie before the first start.
  void apply(Forecasts& forecasts, const at::Tensor& floors) const;

  /// [4, targets]: the shares of the model and the baselines at the last start, on average over the steps.
  [[nodiscard]] at::Tensor shares() const;
  /// [targets]: the same of the stretch above the median.
  [[nodiscard]] at::Tensor stretch() const;

 private:
  at::Tensor starts_;
  int64_t horizon_;
  at::Tensor shares_;   // [starts, 4, targets, knots]
  at::Tensor stretch_;  // [starts, 2, targets, knots]: below the median, and above it.
};

}  // namespace keel::tasks::forecast
