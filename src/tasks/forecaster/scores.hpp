#pragma once

#include "tasks/forecaster/sampler.hpp"

namespace keel::tasks::forecast {

struct MethodScore {
  std::string method;
  run::Metrics line;
  std::vector<double> mae_z_by_step;
  std::string series;  ///< Empty for all.
};

/// The errors of the model and the baselines, summed over forecasts.
class Scores {
 public:
  /// The units of errors come from the `training` rows of each timeline. A series that does not vary there is left out.
  Scores(const Dataset& data, const std::vector<RowRange>& training, const std::vector<int64_t>& seasons);

  void add(const Forecasts& forecasts);

  [[nodiscard]] int64_t values() const;
  /// The model's, and then the baselines'.
  [[nodiscard]] std::vector<MethodScore> overall() const;
  /// The same for each series that has any.
  [[nodiscard]] std::vector<std::vector<MethodScore>> by_series() const;

 private:
  [[nodiscard]] std::vector<MethodScore> of(std::span<const int64_t> series) const;

  const Dataset& data_;
  std::vector<int64_t> scored_;
  at::Tensor deviations_;                // [series]; NaN for one that is left out.
  std::vector<double> seasonal_errors_;  // MASE's unit. It is 0 or NaN for a series that has none.
  at::Tensor sums_;                      // [series, kinds], in the series' own units.
  at::Tensor by_step_;                   // [1 + methods, horizon]: the count, and the absolute errors in z units.
};

}  // namespace keel::tasks::forecast
