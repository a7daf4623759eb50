#include <algorithm>
#include <cmath>

#include "core/error.hpp"
#include "data/series/timelines.hpp"
#include "data/table/cells.hpp"

namespace keel::series {
namespace {

void set_series(Table& table, const std::vector<Stretch>& stretches, const Rows& rows) {
  const bool has_one_target = std::ranges::count(rows.columns, Role::target, &ValueColumn::role) == 1;
  std::set<std::string> seen;
  for (int64_t item = 0; item < std::ssize(stretches); ++item) {
    const std::string& key = rows.items[stretches[item].rows[0].item];
    for (const size_t index : stretches[item].columns) {
      const ValueColumn& column = rows.columns[index];
      const std::string name = key.empty()                                     ? column.name
                               : has_one_target && column.role == Role::target ? key
                                                                               : concat(key, "/", column.name);
      require(seen.insert(name).second, table.source, ": two series are called '", name, "'; rename or remove column ",
              column.index + 1);
      table.series.push_back({name, column.role, item, stretches[item].timeline});
    }
  }
}

/// The rows that series lack between their first and their last.
struct Gaps {
  int64_t count = 0;
  int64_t rows = 0;
  std::optional<Row> after_first;
};

Gaps set_values(Table& table, const std::vector<Stretch>& stretches, const Rows& rows) {
  table.values.assign(table.series.size() * (table.rows + table.ahead), NAN);
  Gaps gaps;
  int64_t first_series = 0;
  for (const Stretch& stretch : stretches) {
    const Timeline& timeline = table.timelines[stretch.timeline];
    int64_t next = 0;
    for (const Row& row : stretch.rows) {
      int64_t index = next;
      while (timeline.lines[index] == 0 || timeline.times[index].instant != rows.time(row).instant) ++index;
      if (next > 0 && index > next) gaps = {gaps.count + 1, gaps.rows + index - next, gaps.after_first.value_or(row)};
      for (int64_t i = 0; i < std::ssize(stretch.columns); ++i)
        table.values_of(first_series + i)[timeline.first + index] = rows.value(row, stretch.columns[i]);
      next = index + 1;
    }
    first_series += std::ssize(stretch.columns);
  }
  return gaps;
}

void fill_with_zeros(Table& table) {
  for (int64_t i = 0; i < std::ssize(table.series); ++i) {
    if (table.series[i].role != Role::target) continue;
    const std::span<double> values = table.values_of(i).first(table.rows);
    const auto is_missing = [](double value) { return std::isnan(value); };
    std::replace_if(std::ranges::find_if_not(values, is_missing), values.end(), is_missing, 0.0);
  }
}

/// Records of sales have many scattered gaps, and amounts that come near 0 but never reach it.
void ask_about_zeros(const Rows& rows, const Gaps& gaps) {
  if (gaps.count < 5 || 20 * gaps.rows < std::ssize(rows.rows)) return;
  for (size_t column = 0; column < rows.columns.size(); ++column) {
    if (rows.columns[column].role != Role::target) continue;
    double least = HUGE_VAL;
    double mean = 0;
    for (const Row& row : rows.rows) {
      least = std::fmin(least, rows.value(row, column));
      mean += std::fmax(rows.value(row, column), 0) / static_cast<double>(rows.rows.size());
    }
    const bool is_count =
        table::is_among(table::name_key(rows.columns[column].name),
                        {"sales", "sold", "qty", "quantity", "units", "demand", "orders", "count", "revenue"});
    require(
        least <= 0 || (!is_count && least != 1 && least > mean / 2), rows.source, " lacks ", with_commas(gaps.rows),
        " rows, the first before line ", gaps.after_first->line, ", and '", rows.columns[column].name,
        "' is never 0. Are those rows zeros, like days without a sale? Then set data.missing (--missing) to zero. If "
        "they were not measured, set it to unknown");
  }
}

}  // namespace

Table read_table(const fs::path& path, const TableOptions& options) try {
  Rows rows = read_rows(path, options);
  sort_rows(rows);
  std::vector<Stretch> stretches = find_stretches(rows, settle_roles(rows), options);
  Table table{.source = rows.source};
  set_timelines(table, stretches, rows, options);
  set_series(table, stretches, rows);
  const Gaps gaps = set_values(table, stretches, rows);
  if (options.missing == Missing::zero) fill_with_zeros(table);
  if (options.missing == Missing::ask && !options.one_calendar) ask_about_zeros(rows, gaps);
  return table;
} catch (const std::bad_alloc&) {
  throw table::too_large_for_memory(path);
}

}  // namespace keel::series
