#pragma once

#include "tasks/forecaster/sampler.hpp"
#include "tasks/forecaster/task.hpp"

namespace keel::tasks::forecast {

struct MethodScore {
  std::string method;
  run::Metrics line;
  std::vector<double> mae_z_by_step;
};

struct Backtest {
  std::vector<MethodScore> scores;  ///< The model's, and then the baselines'.
  std::string protocol;             ///< In a sentence.
  std::string verdict;
  bool model_loses = false;
};

/// The rows of the `split` after the last that the model of `run` has learned. Throws an InputError unless they are at
/// least `horizon`.
RowRange unseen_part(const fs::path& run, const ForecasterTask& task, const Dataset& data, const std::string& split,
                     int64_t horizon);

/// Forecasts from every `stride`th origin whose whole horizon lies in `part`, with nothing but the rows before it.
Backtest walk_forward(const ForecasterTask& task, const Runtime& runtime, const Dataset& data, RowRange part,
                      const SampleOptions& sampling, const BacktestOptions& options);

}  // namespace keel::tasks::forecast
