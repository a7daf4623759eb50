// Which columns of a sheet hold the times and the values.
#pragma once

#include "data/series/series_table.hpp"

namespace keel::series {

/// Refuses a file that is past a limit before it is held.
table::Sheet read_series_sheet(const fs::path& path, const TableOptions& options);

/// Throws an InputError if they are more than kMostValues.
void require_few_values(const std::string& source, int64_t series, int64_t rows);

/// Whether at least half of the first values are numbers.
bool holds_numbers(const table::Sheet& sheet, size_t column);

struct TimeColumns {
  /// Empty for a table without times.
  [[nodiscard]] std::string text(const table::Record& row) const;
  [[nodiscard]] std::vector<size_t> all() const;

  std::optional<size_t> date;
  std::optional<size_t> hour;  ///< If the time of day has a column of its own.
};

TimeColumns find_time_columns(const table::Sheet& sheet, const TableOptions& options);

struct ValueColumn {
  /// What becomes of it if it has values in rows that follow the last of the targets, and if it has none.
  enum class Choice {
    given,  ///< It keeps its role.
    target_or_known,
    past_or_known,
    unread_or_known
  };

  size_t index = 0;
  std::string name;
  Role role = Role::target;
  Choice choice = Choice::given;
  /// Of a covariate in words, which is 1 where the cell is one of these, in lower case, and otherwise 0.
  Strings words;
};

/// Among those that are not `taken`. There is at least one target.
std::vector<ValueColumn> find_value_columns(const table::Sheet& sheet, const TableOptions& options,
                                            const TimeColumns& times, std::vector<size_t> taken);

}  // namespace keel::series
