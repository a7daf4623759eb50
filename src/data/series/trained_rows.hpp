// Which rows of a table a model has learned, judged by their content.
#pragma once

#include "data/series/series_table.hpp"

namespace keel::series {

/// Enough of a table's training rows to know them again under other names, in other units and at other times.
struct TrainedRows {
  /// Of the targets on a `timeline` of `table`, before the row `end`.
  static TrainedRows of(const Table& table, int64_t timeline, int64_t end);

  Strings names;
  Micros until = 0;  ///< The instant of the last row.

  // Short stretches of each series are marked. They end `stride` rows apart, from the last row backwards.
  int64_t stride = 0;
  std::vector<Micros> ends;
  /// [series][stretch]: a hash of the stretch's shape, or 0 if it is flat. A series without any is known by its name.
  std::vector<std::vector<uint32_t>> marks;
};

/// For each timeline of `table`, the row after the last in which any of its targets is among the `trained`; 0 if none
/// is.
std::vector<int64_t> ends_of_training(const std::vector<TrainedRows>& trained, const Table& table);

/// A run's own rows come first, and then those behind train.init_from. Version 1 has only its own, without marks.
void write_trained_rows(const fs::path& file, const std::vector<TrainedRows>& tables);
std::vector<TrainedRows> read_trained_rows(const fs::path& file);

}  // namespace keel::series
