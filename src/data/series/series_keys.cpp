#include "data/series/series_keys.hpp"

#include <algorithm>
#include <unordered_map>

#include "core/error.hpp"
#include "data/table/cells.hpp"
#include "data/table/columns.hpp"

namespace keel::series {
namespace {

using table::is_among;
using table::Sheet;

/// Which rows of a sheet are alike.
struct Partition {
  template <typename Value>
  static Partition by(size_t rows, const Value& value) {
    Partition found;
    std::unordered_map<decltype(value(0)), uint64_t> numbers;
    for (size_t row = 0; row < rows; ++row)
      found.of_row.push_back(numbers.try_emplace(value(row), numbers.size()).first->second);
    found.parts = numbers.size();
    return found;
  }

  [[nodiscard]] Partition split_by(const Partition& other) const {
    return by(of_row.size(), [&](size_t row) { return of_row[row] * other.parts + other.of_row[row]; });
  }
  [[nodiscard]] size_t repeats() const { return of_row.size() - parts; }
  /// Whether the rows of each part follow each other.
  [[nodiscard]] bool is_in_blocks() const { return std::ranges::is_sorted(of_row); }

  std::vector<uint64_t> of_row;
  size_t parts = 0;
};

struct Candidate {
  size_t column;
  Partition rows;
  bool is_named;
};

bool has_empty_cell(const Sheet& sheet, size_t column) {
  return std::ranges::any_of(sheet.rows, [&](const table::Record& row) { return row.cell(column).empty(); });
}

/// A "name" may be that of a holiday, or of who was on duty.
bool is_surely_key(const Sheet& sheet, const Candidate& candidate) {
  return candidate.is_named && !has_empty_cell(sheet, candidate.column) &&
         (table::name_key(column_name(sheet, candidate.column)) != "name" || candidate.rows.is_in_blocks());
}

bool may_be_key(const Sheet& sheet, size_t column, const std::vector<size_t>& taken) {
  return std::ranges::count(taken, column) == 0 &&
         (names_series(column_name(sheet, column)) || !holds_numbers(sheet, column));
}

std::vector<size_t> chosen_keys(const Sheet& sheet, const Strings& names) {
  std::vector<size_t> columns;
  for (const std::string& name : names)
    columns.push_back(table::chosen_column(sheet, {.key = "data.series_column", .chosen = name}));
  return columns;
}

std::vector<Candidate> candidates_of(const Sheet& sheet, const TableOptions& options, std::vector<size_t> taken) {
  for (const auto& [key, names] : {std::pair{"data.known", &options.known}, {"data.past", &options.past}}) {
    for (const std::string& name : *names) taken.push_back(table::chosen_column(sheet, {.key = key, .chosen = name}));
  }
  std::vector<Candidate> candidates;
  for (size_t column = 0; column < sheet.width; ++column) {
    if (!may_be_key(sheet, column, taken)) continue;
    Partition rows = Partition::by(sheet.rows.size(), [&](size_t row) { return sheet.rows[row].cell(column); });
    const bool is_named = names_series(column_name(sheet, column));
    if (4 * rows.parts <= (is_named ? 3 : 2) * sheet.rows.size())
      candidates.push_back({column, std::move(rows), is_named});
  }
  std::ranges::stable_sort(candidates, std::greater{}, &Candidate::is_named);
  return candidates;
}

/// The one column that leaves few repeats of `times`, or else several.
std::vector<size_t> keys_against_repeats(const Sheet& sheet, const std::vector<Candidate>& candidates,
                                         const Partition& times) {
  const Candidate* found = nullptr;
  for (const Candidate& candidate : candidates) {
    if (10 * times.split_by(candidate.rows).repeats() > sheet.rows.size() ||
        (found != nullptr && found->is_named && !candidate.is_named))
      continue;
    if (found == nullptr) found = &candidate;
    const size_t together = found->rows.split_by(candidate.rows).parts;
    if (together == found->rows.parts && together == candidate.rows.parts) continue;
    throw InputError(sheet.name, ": both ", column_label(sheet, found->column), " and ",
                     column_label(sheet, candidate.column),
                     " could name each row's series; choose one with data.series_column (--series-column)");
  }
  std::vector<size_t> columns;
  Partition keys = Partition::by(sheet.rows.size(), [](size_t) { return 0; });
  const auto add = [&](const Candidate& candidate) {
    keys = keys.split_by(candidate.rows);
    columns.push_back(candidate.column);
  };
  if (found != nullptr) add(*found);
  for (const Candidate& candidate : candidates) {
    const Partition finer = keys.split_by(candidate.rows);
    // Two stores may have an item at different times.
    if (is_surely_key(sheet, candidate) ? finer.parts > keys.parts
                                        : found == nullptr && times.split_by(finer).parts > times.split_by(keys).parts)
      add(candidate);
  }
  std::ranges::sort(columns);
  return 10 * times.split_by(keys).repeats() > sheet.rows.size() ? std::vector<size_t>() : columns;
}

/// Whether the time jumps, by more than it ever does otherwise, wherever the blocks of `rows` meet.
bool jumps_between(const Sheet& sheet, const Partition& rows, const TimeColumns& columns, const TimeOptions& options) {
  std::vector<TimeCell> cells;
  cells.reserve(sheet.rows.size());
  for (const table::Record& row : sheet.rows) cells.push_back({columns.text(row), row.line});
  const std::vector<Time> times = read_times(cells, options, sheet.name).times;
  Micros within = 0;
  Micros between = INT64_MAX;
  for (size_t row = 1; row < times.size(); ++row) {
    const Micros gap = std::abs(times[row].instant - times[row - 1].instant);
    if (rows.of_row[row] == rows.of_row[row - 1]) {
      within = std::max(within, gap);
    } else {
      between = std::min(between, gap);
    }
  }
  return between > 2 * within;
}

}  // namespace

bool names_series(std::string_view name) {
  return name.ends_with("_id") || name.ends_with(" id") || name.ends_with("Id") || name.ends_with(" ID") ||
         name.ends_with("_ID") ||
         is_among(table::name_key(name), {"id",     "uniqueid", "itemid", "seriesid", "sensorid", "storeid", "storenbr",
                                          "series", "symbol",   "ticker", "sku",      "variable", "item",    "sensor",
                                          "store",  "station",  "name",   "product",  "dept",     "shop",    "site"});
}

bool may_be_long(const Sheet& sheet, const TableOptions& options, const std::vector<size_t>& taken) {
  if (!options.series_columns.empty()) return options.series_columns != Strings{"none"};
  for (size_t column = 0; column < sheet.width; ++column) {
    if (may_be_key(sheet, column, taken)) return true;
  }
  return false;
}

std::vector<size_t> find_key_columns(const Sheet& sheet, const TableOptions& options, const TimeColumns& times) {
  if (!may_be_long(sheet, options, times.all())) return {};
  if (!options.series_columns.empty()) return chosen_keys(sheet, options.series_columns);
  const size_t rows = sheet.rows.size();
  const std::vector<Candidate> candidates = candidates_of(sheet, options, times.all());
  const Partition by_time = Partition::by(rows, [&](size_t row) { return times.text(sheet.rows[row]); });
  // A few repeated rows are a mistake, in a wide table as in a long one. They get their own message later.
  if (times.date && 4 * by_time.repeats() >= rows) return keys_against_repeats(sheet, candidates, by_time);
  if (options.one_calendar) return {};

  // The series have few times in common, or none. A column may as well be a note on the rows of a single one.
  std::vector<size_t> columns;
  for (const Candidate& candidate : candidates) {
    const Partition& parts = candidate.rows;
    if (parts.parts == 1 && !sheet.is_top) continue;
    const auto tells_apart = [&] {
      if (50 * by_time.repeats() > rows + 100 && by_time.split_by(parts).repeats() == 0) return true;
      return parts.parts > 1 && parts.is_in_blocks() && jumps_between(sheet, parts, times, options.time);
    };
    if (is_surely_key(sheet, candidate) ||
        (columns.empty() && times.date && !has_empty_cell(sheet, candidate.column) && tells_apart()))
      columns.push_back(candidate.column);
  }
  std::ranges::sort(columns);
  return columns;
}

}  // namespace keel::series
