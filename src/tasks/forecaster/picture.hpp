#pragma once

#include "core/json.hpp"
#include "tasks/forecaster/sampler.hpp"

namespace keel::tasks::forecast {

/// What report.js draws of the last of `forecasts`, for each target that has one: up to `before` rows of history, what
/// came if that is known, the median and the bands. `levels` are the SampleOptions'.
std::vector<Json> pictures_of(const Dataset& data, const Forecasts& forecasts, const std::vector<double>& levels,
                              int64_t before);

}  // namespace keel::tasks::forecast
