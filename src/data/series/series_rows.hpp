// The rows of a file of series as numbers, in little more memory than those take.
#pragma once

#include "data/series/series_columns.hpp"

namespace keel::series {

struct Row {
  int32_t item = 0;
  int32_t time = 0;  ///< Its place in Rows::times.
  int32_t line = 0;
  int32_t slot = 0;  ///< Its place in Rows::values.
};

struct Rows {
  [[nodiscard]] Time time(const Row& row) const { return times[row.time]; }
  [[nodiscard]] double value(const Row& row, size_t column) const { return values[row.slot * columns.size() + column]; }
  /// "FILE:LINE"
  [[nodiscard]] std::string place(const Row& row) const {
    return concat(row.slot < first_future_slot ? source : future_source, ":", row.line);
  }
  /// The rows of each item, once they are sorted.
  [[nodiscard]] std::vector<std::span<const Row>> by_item() const;

  std::string source;
  std::string future_source;
  int32_t first_future_slot = INT32_MAX;
  Clock clock;
  Strings items;  ///< In order. A wide table has one, without a name.
  std::vector<ValueColumn> columns;
  std::vector<Time> times;
  std::vector<Row> rows;
  std::vector<double> values;  ///< [slots, columns]
};

/// With those of `options.future`, in the files' order.
Rows read_rows(const fs::path& path, TableOptions options);

/// By item and time. Throws an InputError for a repeated time, and for a key that is a misspelling of another.
void sort_rows(Rows& rows);

/// Decides the roles that were left open. Returns the columns that are read.
std::vector<size_t> settle_roles(Rows& rows);

}  // namespace keel::series
