#include <algorithm>
#include <array>
#include <cmath>
#include <functional>

#include "core/log.hpp"
#include "data/series/series_rows.hpp"

namespace keel::series {
namespace {

using enum ValueColumn::Choice;

/// A single row without a value is more likely one that has not come in yet.
constexpr size_t kFewestFutureRows = 2;

/// Whether all of the last rows of every item lack a value in `column`, or all have one.
bool ends_with(const Rows& rows, const std::vector<std::span<const Row>>& items, size_t column, bool values) {
  return std::ranges::all_of(items, [&](std::span<const Row> item) {
    return item.size() > kFewestFutureRows && std::ranges::all_of(item.last(kFewestFutureRows), [&](const Row& row) {
             return std::isnan(rows.value(row, column)) != values;
           });
  });
}

bool is_flag(const Rows& rows, size_t column) {
  return std::ranges::all_of(
      rows.rows, [&](const Row& row) { return rows.value(row, column) == 0 || rows.value(row, column) == 1; });
}

}  // namespace

std::vector<size_t> settle_roles(Rows& rows) {
  const std::vector<std::span<const Row>> items = rows.by_item();
  std::vector<size_t> ahead;
  Strings ended;
  bool has_future = true;
  bool is_plain = true;  // Whether it is certain that those ahead are covariates, and not series with newer rows.
  for (size_t i = 0; i < rows.columns.size(); ++i) {
    const ValueColumn& column = rows.columns[i];
    if (column.choice != given && ends_with(rows, items, i, true)) {
      ahead.push_back(i);
      is_plain = column.choice != target_or_known || items.size() > 1;
    } else if (column.role == Role::target) {
      has_future = has_future && ends_with(rows, items, i, false);
      ended.push_back(column.name);
    }
  }
  if (has_future && !ended.empty() && !ahead.empty()) {
    if (is_plain || std::ranges::any_of(ahead, std::bind_front(is_flag, std::cref(rows)))) {
      for (const size_t i : ahead) rows.columns[i].role = Role::known;
    } else {
      log::info(rows.source, ": '", ended[0], "' ends before '", rows.columns[ahead[0]].name,
                "'. Both are forecast; to forecast the one from the other, use data.known (--known)");
    }
  }

  std::vector<size_t> read;
  std::array<Strings, 3> names;
  for (size_t i = 0; i < rows.columns.size(); ++i) {
    const ValueColumn& column = rows.columns[i];
    if (column.choice == unread_or_known && column.role != Role::known) continue;
    read.push_back(i);
    names.at(static_cast<size_t>(column.role)).push_back(column.name);
  }
  const auto& [targets, known, past] = names;
  if (targets.size() < read.size()) {
    log::info(rows.source, ": forecasting ",
              targets.size() > 20 ? concat(targets.size(), " columns") : join(targets, ", "),
              known.empty() ? "" : "; known ahead: " + join(known, ", "),
              past.empty() ? "" : "; known only for the past: " + join(past, ", "));
  }
  return read;
}

}  // namespace keel::series
