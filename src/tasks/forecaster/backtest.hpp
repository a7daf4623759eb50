#pragma once

#include "tasks/forecaster/forecaster.hpp"
#include "tasks/forecaster/scores.hpp"

namespace keel::tasks::forecast {

struct Backtest {
  std::vector<MethodScore> scores;  ///< The model's, and then the baselines'.
  std::vector<std::vector<MethodScore>> by_series;
  std::string protocol;  ///< In sentences.
  std::string verdict;
  bool model_loses = false;
};

/// For each timeline, the rows of the `split` after the last that the model has learned. Throws an InputError unless
/// some are at least `horizon`.
std::vector<RowRange> unseen_parts(const LoadedModel& model, const Dataset& data, const std::string& split,
                                   int64_t horizon);

/// Forecasts from every `stride`th origin whose whole horizon lies in its timeline's part, with nothing but the rows
/// before it and the known covariates. `see` gets the forecasts.
Backtest walk_forward(const LoadedModel& model, const Dataset& data, const std::vector<RowRange>& walk,
                      const SampleOptions& sampling, const BacktestOptions& options,
                      const std::function<void(const Forecasts&)>& see);

}  // namespace keel::tasks::forecast
