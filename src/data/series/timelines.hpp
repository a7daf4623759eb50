#pragma once

#include "data/series/series_rows.hpp"

namespace keel::series {

/// Columns of one item that share a timeline.
struct Stretch {
  std::span<const Row> rows;
  size_t history = 0;  ///< How many of them there are up to the last with a target.
  std::vector<size_t> columns;
  int64_t timeline = 0;
};

/// Of the `columns` of sorted `rows`, in order.
std::vector<Stretch> find_stretches(const Rows& rows, const std::vector<size_t>& columns, const TableOptions& options);

/// Gives `table` its timelines and its numbers of rows, and tells each stretch its own.
void set_timelines(Table& table, std::vector<Stretch>& stretches, const Rows& rows, const TableOptions& options);

}  // namespace keel::series
