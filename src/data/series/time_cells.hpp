// Times as tables write them. cctz parses each; this file knows which formats to offer it.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "data/series/clock.hpp"

namespace keel::series {

enum class DateOrder { unknown, day_first, month_first };

struct TimeOptions {
  std::string format;  ///< As for strptime. If empty, the usual ones are tried.
  DateOrder order = DateOrder::unknown;
  std::string zone;
  bool are_dates = false;  ///< Whether the header says so. Numbers near 45,000 are then a spreadsheet's days.
};

struct TimeCell {
  std::string text;
  int64_t line = 0;
};

struct Times {
  std::vector<Time> times;
  Clock clock;
};

/// Whether the cell is a time in one of the usual formats.
bool is_time(std::string_view cell);

/// A whole number, which may stand in for a time.
std::optional<int64_t> read_count(std::string_view cell);

/// Throws an InputError that names `source` and the line for a cell that is no time, or could be two.
Times read_times(const std::vector<TimeCell>& cells, const TimeOptions& options, const std::string& source);

}  // namespace keel::series
