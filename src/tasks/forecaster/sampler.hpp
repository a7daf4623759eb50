#pragma once

#include "tasks/forecaster/commands.hpp"
#include "tasks/forecaster/effects.hpp"

namespace keel::tasks::forecast {

/// Of the quantiles 0.1, 0.2, ... 0.9, those that have a name.
enum Decile : int64_t { kLow = 0, kMedian = 4, kHigh = 8, kDeciles = 9 };

/// Of a group's targets, in fp64 on the CPU. NaN for one that has no value among the rows that the model was given.
struct Forecasts {
  int64_t group = 0;
  at::Tensor origins;    ///< The first row that each forecasts.
  at::Tensor mean;       ///< [origins, targets, horizon]
  at::Tensor quantiles;  ///< [levels, origins, targets, horizon]: the deciles, and then SampleOptions::levels.
  at::Tensor simple;     ///< [3, origins, targets, horizon]: those of the baselines, where they are needed.
};

using TakeForecasts = std::function<void(Forecasts)>;

/// Gets a model's own forecasts. A path depends on the seed, its origin and its number, and not on what runs beside it.
class Sampler {
 public:
  Sampler(const forecasting::Model& model, const Runtime& runtime, const SampleOptions& options);

  /// Hands the forecasts at `origins` to `take` in order, a few at a time. When memory runs out the batches shrink:
  /// first to one origin, and then to fewer paths. The `effects` serve a model that reads no covariates.
  void forecast(const Dataset& data, const Effects& effects, std::span<const Origin> origins,
                const TakeForecasts& take);

 private:
  /// The first of `origins` that fill a batch, and the rows of its histories.
  [[nodiscard]] std::pair<size_t, int64_t> batch_of(const Dataset& data, std::span<const Origin> origins) const;
  /// [1 + levels, origins, series, horizon]: the mean and the quantiles.
  at::Tensor forecast_together(const Dataset& data, const Effects& effects, std::span<const Origin> origins,
                               int64_t rows);
  /// [origins, series, horizon, paths or the model's levels], on the device.
  at::Tensor roll_out(const Dataset& data, const forecasting::History& history, std::span<const Origin> origins);
  [[nodiscard]] at::Tensor uniform(const Dataset& data, std::span<const Origin> origins, int64_t first_path,
                                   int64_t paths) const;
  void shrink(int64_t failed_origins);

  const forecasting::Model& model_;
  const Runtime& runtime_;
  SampleOptions options_;
  std::vector<double> own_levels_;
  int64_t origins_at_once_;
  int64_t paths_at_once_;
  ops::Autocast autocast_;
  forecasting::RolloutPlan plan_;
  std::unique_ptr<forecasting::Rollout> rollout_;
};

}  // namespace keel::tasks::forecast
