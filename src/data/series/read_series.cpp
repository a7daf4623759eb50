#include <algorithm>
#include <cmath>
#include <map>

#include "core/error.hpp"
#include "data/series/series_columns.hpp"
#include "data/table/cells.hpp"
#include "data/table/columns.hpp"

namespace keel::series {
namespace {

/// A row of the file, and where it belongs.
struct Placed {
  const table::Record* record;
  Time time;
  int64_t group = 0;  ///< In a long table, the number of its name.
};

std::vector<TimeCell> time_cells(const table::Sheet& sheet, const TimeColumns& columns) {
  std::vector<TimeCell> cells;
  cells.reserve(sheet.rows.size());
  for (const table::Record& row : sheet.rows) {
    TimeCell& cell = cells.emplace_back(TimeCell{std::string(row.cell(columns.date)), row.line});
    if (columns.hour) cell.text.append(" ").append(row.cell(*columns.hour));
  }
  return cells;
}

/// Numbers the rows by their name in `column`, and returns the names in that order.
Strings group_rows(std::vector<Placed>& rows, const table::Sheet& sheet, size_t column) {
  std::map<std::string_view, int64_t> numbers;
  for (const Placed& row : rows) {
    require(!row.record->cell(column).empty(), sheet.name, ":", row.record->line, ": ",
            table::column_label(sheet, column), " names no series; fill the cell, or remove the row");
    numbers[row.record->cell(column)] = 0;
  }
  Strings names;
  for (auto& [name, number] : numbers) {
    number = std::ssize(names);
    names.emplace_back(name);
  }
  for (Placed& row : rows) row.group = numbers[row.record->cell(column)];
  return names;
}

/// Sorts by time. When clocks go back an hour comes twice, and the file's order tells which is which.
void sort_rows(std::vector<Placed>& rows, const Clock& clock, const std::string& source) {
  if (rows.front().time.instant > rows.back().time.instant) std::ranges::reverse(rows);
  std::map<std::pair<int64_t, Micros>, int64_t> lines;
  for (Placed& row : rows) {
    if (lines.contains({row.group, row.time.instant})) row.time = clock.at_wall(row.time.wall(), row.time.offset, true);
    const int64_t line = row.record->line;
    const auto [other, is_new] = lines.try_emplace({row.group, row.time.instant}, line);
    if (is_new) continue;
    throw InputError(source, ":", std::max(line, other->second), ": the time ", clock.text(row.time),
                     " repeats that of line ", std::min(line, other->second),
                     ". Remove one of the rows. If they are of different series, name the column that tells them "
                     "apart with data.series_column (--series-column). If the clocks went back, set data.time_zone "
                     "(--time-zone)");
  }
  std::ranges::stable_sort(rows, {}, [](const Placed& row) { return row.time.instant; });
}

void set_times(Table& result, const std::vector<Placed>& rows, const Clock& clock, const TableOptions& options) {
  std::vector<Time> times;
  std::vector<int64_t> lines;
  for (const Placed& row : rows) {
    if (!times.empty() && times.back().instant == row.time.instant) continue;
    times.push_back(row.time);
    lines.push_back(row.record->line);
  }
  require(times.size() >= 2, result.source, " has a single time, and a series needs at least two");
  const Calendar& calendar = result.calendar = {times, clock, options.holidays};
  for (size_t i = 0; i < times.size(); ++i) {
    if (i > 0) {
      const auto refuse = [&](const std::string& problem) {
        throw InputError(result.source, ":", lines[i], ": rows come ", calendar.describe(), ", but ",
                         clock.text(times[i]), " follows ", clock.text(times[i - 1]), " of line ", lines[i - 1],
                         problem);
      };
      if (!calendar.allows(times[i - 1], times[i]))
        refuse(". Resample the table to even steps, or set data.time_zone (--time-zone) if the clocks changed");
      const int64_t room = options.fill_gaps ? table::kMaxRows - result.rows() : 0;
      const std::vector<Time> lacking = calendar.between(times[i - 1], times[i], room);
      if (options.fill_gaps && std::ssize(lacking) >= room) {
        refuse(concat(". With its gaps the table has more than ", with_commas(table::kMaxRows),
                      " rows, which is the limit; correct the time, or split the file"));
      }
      result.times.insert(result.times.end(), lacking.begin(), lacking.end());
      result.lines.resize(result.times.size());
    }
    result.times.push_back(times[i]);
    result.lines.push_back(lines[i]);
  }
}

Strings series_names(const table::Sheet& sheet, const Strings& groups, const std::vector<size_t>& columns) {
  Strings names;
  std::set<std::string> seen;
  for (const std::string& group : groups) {
    for (const size_t column : columns) {
      const std::string own = sheet.header ? std::string(sheet.header->cell(column)) : concat("column ", column + 1);
      names.push_back(group.empty() ? own : columns.size() == 1 ? group : concat(group, "/", own));
      require(seen.insert(names.back()).second, sheet.name, ": two series are called '", names.back(),
              "'; rename or remove ", table::column_label(sheet, column));
    }
  }
  return names;
}

void set_values(Table& result, const std::vector<Placed>& rows, const table::Sheet& sheet,
                const std::vector<size_t>& columns, Decimal mark) {
  result.values.assign(result.names.size() * result.times.size(), NAN);
  size_t index = 0;
  for (const Placed& row : rows) {
    while (result.lines[index] == 0 || result.times[index].instant != row.time.instant) ++index;
    for (size_t i = 0; i < columns.size(); ++i) {
      const std::string_view cell = row.record->cell(columns[i]);
      const std::optional<double> value = read_value(cell, mark);
      if (!value && (cell == "." || table::is_missing(cell))) continue;
      if (!value || std::abs(*value) > kLargestValue) {
        throw InputError(sheet.name, ":", row.record->line, ": expected a number ",
                         value ? concat("within ±", kLargestValue)
                               : concat("with a decimal ", mark == Decimal::point ? "point" : "comma"),
                         " in ", table::column_label(sheet, columns[i]), ", found '", cell.substr(0, 64),
                         "'; correct or empty the cell, or choose other columns with data.targets (--targets)");
      }
      result.values[(row.group * columns.size() + i) * result.times.size() + index] = *value;
    }
  }
}

void require_few_values(const std::string& source, int64_t series, int64_t rows) {
  require(series * rows <= kMostValues, source, " has ", with_commas(series), " series of ", with_commas(rows),
          " rows, and the limit is ", with_commas(kMostValues),
          " values; choose some with data.targets (--targets), or split the file");
}

}  // namespace

Table read_table(const fs::path& path, const TableOptions& options) try {
  const table::Sheet sheet =
      table::read_sheet(path, series_schema(options), options.encoding, [&](const table::Sheet& top, int64_t rows) {
        require_few_values(top.name, fewest_value_columns(top, options), rows);
      });
  const TimeColumns time_columns = find_time_columns(sheet, options);
  const auto [times, clock] = read_times(time_cells(sheet, time_columns), options.time, sheet.name);
  std::vector<Placed> rows;
  rows.reserve(times.size());
  for (size_t i = 0; i < times.size(); ++i) rows.push_back({&sheet.rows[i], times[i]});

  std::vector<size_t> taken{time_columns.date, time_columns.hour.value_or(time_columns.date)};
  Strings groups{""};
  if (const std::optional<size_t> column = find_series_column(sheet, options, times, taken)) {
    groups = group_rows(rows, sheet, *column);
    taken.push_back(*column);
  }
  const std::vector<size_t> columns = find_value_columns(sheet, options, taken);
  sort_rows(rows, clock, sheet.name);

  Table result{.source = sheet.name};
  set_times(result, rows, clock, options);
  require_few_values(sheet.name, std::ssize(groups) * std::ssize(columns), result.rows());
  result.names = series_names(sheet, groups, columns);
  set_values(result, rows, sheet, columns,
             options.decimal == Decimal::unknown ? find_decimal_mark(sheet, columns) : options.decimal);
  return result;
} catch (const std::bad_alloc&) {
  throw table::too_large_for_memory(path);
}

}  // namespace keel::series
