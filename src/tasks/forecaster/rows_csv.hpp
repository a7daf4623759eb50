// Forecasts as rows of CSV.
#pragma once

#include "tasks/forecaster/sampler.hpp"

namespace keel::tasks::forecast {

/// A backtest's rows also have the origin, the step ahead, what came, and the baselines.
std::string csv_header(const std::vector<double>& levels, bool is_backtest);
std::string csv_rows(const Dataset& data, const Forecasts& forecasts, bool is_backtest);

}  // namespace keel::tasks::forecast
