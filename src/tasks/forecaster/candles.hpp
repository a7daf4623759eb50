// What Kronos reads of a table.
#pragma once

#include "tasks/forecaster/dataset.hpp"

namespace keel::tasks::forecast {

/// Gives each item of `table` the six fields of a candle, and returns a group for each. Its targets are the fields that
/// are `wanted`, or else all that the file has and those that follow from them, which are added to `derived`.
std::vector<Group> arrange_candles(series::Table& table, const Strings& wanted, std::set<int64_t>& derived);

/// [times, 5], as forecasting::History has them.
at::Tensor stamps_of(const std::vector<series::Time>& times);

}  // namespace keel::tasks::forecast
