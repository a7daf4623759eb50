#pragma once

#include <span>

#include "core/config.hpp"
#include "core/strings.hpp"
#include "data/series/calendar.hpp"
#include "data/series/time_cells.hpp"
#include "data/table/number_cells.hpp"

namespace keel::series {

using table::Decimal;

/// So that sums of squares stay finite.
inline constexpr double kLargestValue = 1e100;

inline constexpr int64_t kMostValues = 50'000'000;

/// What a value that the file lacks stands for.
enum class Missing { ask, zero, unknown };

struct TableOptions {
  /// The data.* keys.
  static TableOptions read(Config& config);

  std::string encoding = "utf-8";
  std::string time_column;  ///< Empty: find it. "none": the rows are numbered.
  Strings series_columns;   ///< Of a long table. Empty: find them. "none": the table is wide.
  Strings targets;          ///< If empty, they are found.
  Strings known;
  Strings past;
  fs::path future;  ///< A second table, with the next rows of the known columns.
  TimeOptions time;
  Decimal decimal = Decimal::unknown;
  std::set<Micros> holidays;
  Missing missing = Missing::ask;
  /// All columns of numbers are targets, and all series run from the file's first time to its last.
  bool one_calendar = false;
  bool fill_gaps = true;  ///< Whether a time that the calendar has and the file lacks gets a row of missing values.
};

/// The times of series that end together, and at the same step.
struct Timeline {
  [[nodiscard]] Time at(int64_t row) const { return times.at(row - first); }
  [[nodiscard]] std::string text(int64_t row) const { return calendar.clock().text(at(row)); }
  /// Those of the rows from `begin` to before `end`, which may lie past the last.
  [[nodiscard]] std::vector<Time> between(int64_t begin, int64_t end) const;

  int64_t first = 0;  ///< The table's row that has its first time.
  std::vector<Time> times;
  std::vector<int64_t> lines;  ///< A line of the file with that time; 0 for a gap.
  Calendar calendar;
};

enum class Role {
  target,
  known,  ///< A covariate whose next values are known.
  past,   ///< One whose next values are not.
};

struct Series {
  std::string name;
  Role role = Role::target;
  int64_t item = 0;  ///< The series that one key of a long table names lie side by side, and share their covariates.
  int64_t timeline = 0;
};

/// Series, oldest row first. They are aligned at their ends: the history of each stops before the row `rows`.
struct Table {
  [[nodiscard]] std::span<const double> values_of(int64_t index) const {
    return std::span(values).subspan(index * (rows + ahead), rows + ahead);
  }
  [[nodiscard]] std::span<double> values_of(int64_t index) {
    return std::span(values).subspan(index * (rows + ahead), rows + ahead);
  }
  [[nodiscard]] const Timeline& timeline_of(int64_t index) const { return timelines[series[index].timeline]; }
  [[nodiscard]] Strings names() const;
  /// Of the names, times and values.
  [[nodiscard]] std::string fingerprint() const;
  [[nodiscard]] std::string summary() const;

  std::string source;
  std::vector<Series> series;
  std::vector<Timeline> timelines;
  int64_t rows = 0;
  int64_t ahead = 0;           ///< The rows after those, in which only covariates have values.
  std::vector<double> values;  ///< [series, rows + ahead]; NaN where one is missing.
};

/// Reads a wide table, with a column for each series, or a long one, in which columns name each row's series.
Table read_table(const fs::path& path, const TableOptions& options);

/// Hourly series with daily and weekly cycles, a drift and noise.
Table synthetic_table(const Strings& names, int64_t rows);

}  // namespace keel::series
