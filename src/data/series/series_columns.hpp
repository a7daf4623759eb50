// Which columns of a sheet hold the times, the series' names and the values.
#pragma once

#include "data/series/series_table.hpp"

namespace keel::series {

table::Schema series_schema(const TableOptions& options);

struct TimeColumns {
  size_t date = 0;
  std::optional<size_t> hour;  ///< If the time of day has a column of its own.
};

TimeColumns find_time_columns(const table::Sheet& sheet, const TableOptions& options);

/// None for a wide table. `times` are those of the sheet's rows.
std::optional<size_t> find_series_column(const table::Sheet& sheet, const TableOptions& options,
                                         const std::vector<Time>& times, const std::vector<size_t>& taken);

/// The targets, or else all columns of numbers that are not `taken`. Never none.
std::vector<size_t> find_value_columns(const table::Sheet& sheet, const TableOptions& options,
                                       const std::vector<size_t>& taken);

/// How many that will be at least, judged by the top of a file.
int64_t fewest_value_columns(const table::Sheet& top, const TableOptions& options);

}  // namespace keel::series
