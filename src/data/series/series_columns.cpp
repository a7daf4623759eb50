#include "data/series/series_columns.hpp"

#include <algorithm>

#include "core/characters.hpp"
#include "core/error.hpp"
#include "core/log.hpp"
#include "data/table/cells.hpp"
#include "data/table/columns.hpp"

namespace keel::series {
namespace {

using table::column_label;
using table::is_among;
using table::name_key;
using table::Sheet;

std::optional<int> time_name_rank(std::string_view name) {
  const std::string key = name_key(name);
  if (is_among(key, {"date", "datetime", "timestamp", "timestamps", "ds"})) return 0;
  if (is_among(key, {"time", "dates", "opentime"})) return 1;
  if (is_among(key, {"day", "week", "month", "quarter", "period"})) return 2;
  if (key == "year") return table::kVagueRank;
  return std::nullopt;
}

/// A plain number may as well be a year or a volume.
bool is_written_time(std::string_view cell) { return is_time(cell) && !read_value(cell, Decimal::unknown); }

bool names_series(std::string_view name) {
  return is_among(name_key(name), {"id", "uniqueid", "itemid", "seriesid", "sensorid", "storeid", "series", "symbol",
                                   "ticker", "variable", "item", "sensor", "store", "station", "name"});
}

/// Whether at least half of the first values are numbers.
bool holds_numbers(const Sheet& sheet, size_t column) {
  int values = 0;
  int numbers = 0;
  for (size_t row = 0; row < sheet.rows.size() && values < 200; ++row) {
    const std::string_view cell = sheet.rows[row].cell(column);
    if (table::is_missing(cell)) continue;
    ++values;
    numbers += read_value(cell, Decimal::unknown) ? 1 : 0;
  }
  return numbers > 0 && 2 * numbers >= values;
}

/// pandas and R write their row numbers under no name.
bool holds_series(const Sheet& sheet, size_t column) {
  const bool is_index = sheet.header && is_among(column_name(sheet, column), {"", "Unnamed: 0", "index"});
  return !is_index && holds_numbers(sheet, column);
}

size_t column_chosen_by(const Sheet& sheet, const std::string& key, const std::string& name) {
  require(!name.empty(), key, " has an empty name");
  return table::chosen_column(sheet, {.key = key, .chosen = name});
}

template <typename Value>
size_t count_distinct(size_t count, const Value& value) {
  std::set<decltype(value(0))> seen;
  for (size_t i = 0; i < count; ++i) seen.insert(value(i));
  return seen.size();
}

}  // namespace

table::Schema series_schema(const TableOptions& options) {
  const auto may_be_time = [](std::string_view cell) {
    return is_time(cell) || (std::ranges::any_of(cell, is_digit) && !read_value(cell, Decimal::unknown));
  };
  const auto value_name_rank = [](std::string_view name) {
    return is_among(name_key(name), {"value", "close"}) ? std::optional(0) : std::nullopt;
  };
  return {.key = {{"time", "data.time_column", "--time-column", options.time_column, time_name_rank},
                  options.time.format.empty() ? is_time : +may_be_time,
                  is_written_time},
          .target = {{.chosen = options.targets.empty() ? "" : options.targets[0], .name_rank = value_name_rank}}};
}

TimeColumns find_time_columns(const Sheet& sheet, const TableOptions& options) {
  TimeColumns found{table::find_key_column(sheet, series_schema(options))};
  const table::Record& first = sheet.rows[0];
  for (size_t column = 0; column < sheet.width && !found.hour; ++column) {
    if (column != found.date && is_among(name_key(column_name(sheet, column)), {"time", "hour"}) &&
        first.cell(column).find(':') <= 2 && first.cell(found.date).find(':') == std::string_view::npos)
      found.hour = column;
  }
  return found;
}

std::optional<size_t> find_series_column(const Sheet& sheet, const TableOptions& options,
                                         const std::vector<Time>& times, const std::vector<size_t>& taken) {
  if (options.series_column == "none") return std::nullopt;
  if (!options.series_column.empty()) return column_chosen_by(sheet, "data.series_column", options.series_column);
  // A few repeated rows are a mistake, in a wide table as in a long one. They get their own message later.
  const size_t rows = times.size();
  if (4 * count_distinct(rows, [&](size_t row) { return times[row].instant; }) > 3 * rows) return std::nullopt;
  std::vector<size_t> found;
  for (size_t column = 0; column < sheet.width; ++column) {
    const auto name = [&](size_t row) { return sheet.rows[row].cell(column); };
    const auto name_and_time = [&](size_t row) { return std::pair(name(row), times[row].instant); };
    if (std::ranges::count(taken, column) == 0 &&
        (names_series(column_name(sheet, column)) || !holds_numbers(sheet, column)) &&
        2 * count_distinct(rows, name) <= rows && 10 * count_distinct(rows, name_and_time) >= 9 * rows)
      found.push_back(column);
  }
  const auto is_named = [&](size_t column) { return names_series(column_name(sheet, column)); };
  if (std::ranges::any_of(found, is_named)) std::erase_if(found, std::not_fn(is_named));
  if (found.size() > 1) {
    throw InputError(sheet.name, ": both ", column_label(sheet, found[0]), " and ", column_label(sheet, found[1]),
                     " could name each row's series; choose one with data.series_column (--series-column)");
  }
  return found.empty() ? std::nullopt : std::optional(found[0]);
}

std::vector<size_t> find_value_columns(const Sheet& sheet, const TableOptions& options,
                                       const std::vector<size_t>& taken) {
  std::vector<size_t> columns;
  for (const std::string& target : options.targets) {
    const size_t column = column_chosen_by(sheet, "data.targets", target);
    require(std::ranges::count(taken, column) + std::ranges::count(columns, column) == 0, sheet.name,
            ": data.targets names ", column_label(sheet, column), ", which is already in use");
    columns.push_back(column);
  }
  if (!columns.empty()) return columns;
  Strings others;
  for (size_t column = 0; column < sheet.width; ++column) {
    if (std::ranges::count(taken, column) > 0) continue;
    if (holds_series(sheet, column)) {
      columns.push_back(column);
    } else if (others.size() < 20) {
      others.push_back(column_label(sheet, column));
    }
  }
  require(!columns.empty(), sheet.name, " has no column of numbers beside its times in ",
          column_label(sheet, taken[0]));
  if (!others.empty()) log::info(sheet.name, ": no series, and so not read: ", join(others, ", "));
  return columns;
}

int64_t fewest_value_columns(const Sheet& top, const TableOptions& options) {
  if (!options.targets.empty()) return std::ssize(options.targets);
  // The times may be numbers too, and so may the names of a long table's series.
  int64_t count = std::ranges::any_of(top.rows[0].cells, is_written_time) ? 0 : -1;
  if (!is_among(options.series_column, {"", "none"})) --count;
  for (size_t column = 0; column < top.width; ++column)
    count += holds_series(top, column) && !names_series(column_name(top, column)) ? 1 : 0;
  return count;
}

}  // namespace keel::series
