#include "data/series/series_rows.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <unordered_map>

#include "core/characters.hpp"
#include "core/error.hpp"
#include "core/log.hpp"
#include "data/series/series_keys.hpp"
#include "data/table/cells.hpp"
#include "data/table/columns.hpp"

namespace keel::series {
namespace {

using table::Sheet;

/// Where one file has what Rows holds.
struct Layout {
  TimeColumns times;
  std::vector<size_t> keys;
  std::vector<std::optional<size_t>> values;  ///< For each of Rows::columns.
};

class RowReader {
 public:
  RowReader(Rows& rows, const TableOptions& options) : rows_(rows), options_(options) {}

  void add(const Sheet& sheet, const Layout& layout) {
    std::vector<size_t> of_numbers;
    for (size_t i = 0; i < layout.values.size(); ++i) {
      if (layout.values[i] && !is_optional(i) && rows_.columns[i].words.empty())
        of_numbers.push_back(*layout.values[i]);
    }
    const Decimal mark = options_.decimal == Decimal::unknown ? find_decimal_mark(sheet, of_numbers) : options_.decimal;
    std::vector<TimeCell> cells;  // Each text once.
    std::unordered_map<std::string, int32_t> numbers;
    const auto add_row = [&](const table::Record& record) {
      const int32_t item = item_of(sheet, layout.keys, record);
      // In a single column, an empty line is a missing value.
      if (!layout.times.date && sheet.width == 1 && !rows_.rows.empty())
        counts_[item] = record.place - sheet.rows[0].place;
      const std::string text = layout.times.date ? layout.times.text(record) : std::to_string(++counts_[item]);
      const auto [time, is_new] = numbers.try_emplace(text, rows_.times.size() + cells.size());
      if (is_new) cells.push_back({text, record.line});
      rows_.rows.push_back(
          {item, time->second, static_cast<int32_t>(record.line), static_cast<int32_t>(rows_.rows.size())});
      for (size_t i = 0; i < layout.values.size(); ++i)
        rows_.values.push_back(layout.values[i] ? value_of(sheet, record, *layout.values[i], i, mark) : NAN);
    };
    std::ranges::for_each(sheet.rows, add_row);
    table::visit_later_rows(sheet, options_.encoding, add_row);

    Times found{.clock = {.counts = true}};
    if (layout.times.date && !rows_.clock.counts) {
      TimeOptions time = options_.time;
      time.are_dates = table::name_key(column_name(sheet, *layout.times.date)) == "date";
      found = read_times(cells, time, sheet.name);
    } else {
      for (const TimeCell& cell : cells) {
        require(read_count(cell.text).has_value(), sheet.name, ":", cell.line,
                ": expected the number of a step, found '", cell.text.substr(0, 64), "'");
        found.times.push_back({*read_count(cell.text) * kSecond});
      }
    }
    if (rows_.times.empty()) rows_.clock = found.clock;
    require(found.clock.counts == rows_.clock.counts && found.clock.has_offsets == rows_.clock.has_offsets, sheet.name,
            ": its times are not written like those of ", rows_.source);
    rows_.times.insert(rows_.times.end(), found.times.begin(), found.times.end());
  }

  void sort_items() {
    std::vector<int32_t> places(items_.size());
    for (const auto& [name, item] : items_) {
      places[item] = static_cast<int32_t>(rows_.items.size());
      rows_.items.push_back(name);
    }
    for (Row& row : rows_.rows) row.item = places[row.item];
  }

 private:
  [[nodiscard]] bool is_optional(size_t column) const {
    return rows_.columns[column].choice == ValueColumn::Choice::unread_or_known;
  }

  int32_t item_of(const Sheet& sheet, const std::vector<size_t>& keys, const table::Record& record) {
    std::string name;
    for (const size_t column : keys) {
      if (record.cell(column).empty()) {
        throw InputError(sheet.name, ":", record.line, ": ", table::column_label(sheet, column),
                         " names no series; fill the cell, or remove the row");
      }
      name.append(name.empty() ? "" : "/").append(record.cell(column));
    }
    const auto [item, is_new] = items_.try_emplace(name, items_.size());
    if (!is_new) return item->second;
    require(rows_.future_source.empty(), sheet.name, ":", record.line, ": ", rows_.source, " has no series '", name,
            "'");
    counts_.push_back(0);
    return item->second;
  }

  double value_of(const Sheet& sheet, const table::Record& record, size_t index, size_t column, Decimal mark) {
    const std::string_view cell = record.cell(index);
    const ValueColumn& own = rows_.columns[column];
    if (!own.words.empty()) return std::ranges::count(own.words, lower_case(cell)) > 0 ? 1 : 0;
    const std::optional<double> value = read_value(cell, mark);
    if (value && std::abs(*value) <= kLargestValue) return *value;
    if (is_optional(column) || (!value && (cell == "." || table::is_missing(cell)))) return NAN;
    throw InputError(sheet.name, ":", record.line, ": expected a number ",
                     value ? concat("within ±", kLargestValue)
                           : concat("with a decimal ", mark == Decimal::point ? "point" : "comma"),
                     " in ", table::column_label(sheet, index), ", found '", cell.substr(0, 64),
                     "'; correct or empty the cell, or choose other columns with data.targets (--targets)");
  }

  Rows& rows_;
  const TableOptions& options_;
  std::map<std::string, int32_t> items_;
  std::vector<int64_t> counts_;  // Of each item's rows, which number them in a table without times.
};

std::optional<size_t> same_column(const Sheet& sheet, size_t column, const Sheet& other) {
  const std::string name = lower_case(column_name(sheet, column));
  for (size_t index = 0; index < other.width && !name.empty(); ++index) {
    if (lower_case(column_name(other, index)) == name) return index;
  }
  return std::nullopt;
}

Layout layout_of_future(const Sheet& future, const Sheet& sheet, const Layout& main,
                        const std::vector<ValueColumn>& columns) {
  const auto needed = [&](size_t column) {
    const std::optional<size_t> found = same_column(sheet, column, future);
    require(found.has_value(), future.name, " lacks ", table::column_label(sheet, column), " of ", sheet.name);
    return *found;
  };
  Layout layout;
  if (main.times.date) layout.times.date = needed(*main.times.date);
  if (main.times.hour) layout.times.hour = needed(*main.times.hour);
  std::ranges::transform(main.keys, std::back_inserter(layout.keys), needed);
  for (const ValueColumn& column : columns)
    layout.values.push_back(column.role == Role::known ? std::optional(needed(column.index)) : std::nullopt);
  return layout;
}

/// The columns in which `future` has values.
Strings known_in(const Sheet& future, const Sheet& sheet, const std::vector<size_t>& taken) {
  Strings names;
  for (size_t column = 0; column < sheet.width; ++column) {
    const std::optional<size_t> own = same_column(sheet, column, future);
    if (own && std::ranges::count(taken, column) == 0 &&
        std::ranges::any_of(future.rows, [&](const table::Record& row) { return !table::is_missing(row.cell(*own)); }))
      names.push_back(std::string(column_name(sheet, column)));
  }
  require(!names.empty(), future.name, " has no values in a column that ", sheet.name, " has too");
  return names;
}

}  // namespace

std::vector<std::span<const Row>> Rows::by_item() const {
  std::vector<std::span<const Row>> all;
  for (auto first = rows.begin(); first != rows.end(); first += std::ssize(all.back()))
    all.emplace_back(first, std::ranges::upper_bound(first, rows.end(), first->item, {}, &Row::item));
  return all;
}

Rows read_rows(const fs::path& path, TableOptions options) {
  const Sheet sheet = read_series_sheet(path, options);
  Layout layout{find_time_columns(sheet, options)};
  if (!layout.times.date)
    log::info(sheet.name, ": no column holds times, so the rows are numbered from 1, oldest first");
  layout.keys = find_key_columns(sheet, options, layout.times);
  std::vector<size_t> taken = layout.times.all();
  taken.insert(taken.end(), layout.keys.begin(), layout.keys.end());

  std::optional<Sheet> future;
  if (!options.future.empty()) {
    future = read_series_sheet(options.future, {.encoding = options.encoding, .time = options.time});
    if (options.known.empty()) options.known = known_in(*future, sheet, taken);
  }
  Rows rows{.source = sheet.name, .columns = find_value_columns(sheet, options, layout.times, taken)};
  for (const ValueColumn& column : rows.columns) layout.values.emplace_back(column.index);
  RowReader reader(rows, options);
  reader.add(sheet, layout);
  if (rows.time(rows.rows.front()).instant > rows.time(rows.rows.back()).instant) std::ranges::reverse(rows.rows);
  if (future) {
    rows.future_source = future->name;
    rows.first_future_slot = static_cast<int32_t>(rows.rows.size());
    reader.add(*future, layout_of_future(*future, sheet, layout, rows.columns));
  }
  reader.sort_items();
  return rows;
}

}  // namespace keel::series
