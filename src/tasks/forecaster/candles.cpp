#include "tasks/forecaster/candles.hpp"

#include <ATen/ATen.h>

#include <cmath>

#include "data/table/cells.hpp"

namespace keel::tasks::forecast {
namespace {

using forecasting::kCandleFields;
constexpr int64_t kVolume = 4;
constexpr int64_t kAmount = 5;
constexpr int64_t kFields = kCandleFields.size();

int64_t field_of(const std::string& name) {
  return std::ranges::find(kCandleFields, table::name_key(name.substr(name.rfind('/') + 1))) - kCandleFields.begin();
}

/// Appends the fields of the item with the `series` to `candles`, and returns how many of them the file has.
int64_t add_instrument(series::Table& candles, const series::Table& table, const std::vector<int64_t>& series) {
  const series::Series& any = table.series[series[0]];
  const series::Timeline& timeline = table.timelines[any.timeline];
  const auto first = std::ssize(candles.series);
  candles.values.resize((first + kFields) * (table.rows + table.ahead));
  int64_t given = 0;
  for (int64_t field = 0; field < kFields; ++field) {
    const auto found = std::ranges::find(series, field, [&](int64_t i) { return field_of(table.series[i].name); });
    require(found != series.end() || field >= kVolume, table.source, " has no column of numbers called ",
            kCandleFields.at(field), ". Kronos takes candles: open, high, low, close, and perhaps volume and amount");
    candles.series.push_back({any.name.substr(0, any.name.rfind('/') + 1) + kCandleFields.at(field),
                              series::Role::target, any.item, any.timeline});
    if (found == series.end() || given < field) continue;
    ++given;
    candles.series.back().name = table.series[*found].name;
    std::ranges::copy(table.values_of(*found), candles.values_of(first + field).begin());
  }
  bool has_begun = false;
  for (int64_t row = timeline.first; row < table.rows; ++row) {
    const auto at = [&](int64_t field) -> double& { return candles.values_of(first + field)[row]; };
    for (int64_t field = 0; field < given; ++field) has_begun = has_begun || !std::isnan(at(field));
    for (int64_t field = 0; field < given && has_begun; ++field) {
      require(!std::isnan(at(field)), table.source, ":", timeline.lines[row - timeline.first], ": '",
              candles.series[first + field].name,
              "' is missing at this time, and Kronos takes only whole candles; fill the cell, or remove the row");
    }
    if (given == kAmount) at(kAmount) = (at(0) + at(1) + at(2) + at(3)) * at(kVolume) / 4;
  }
  return given;
}

}  // namespace

std::vector<Group> arrange_candles(series::Table& table, const Strings& wanted, std::set<int64_t>& derived) {
  std::map<int64_t, std::vector<int64_t>> items;
  for (int64_t i = 0; i < std::ssize(table.series); ++i) items[table.series[i].item].push_back(i);
  series::Table candles{table.source, {}, table.timelines, table.rows, table.ahead};
  std::vector<Group> groups;
  for (const auto& [item, series] : items) {
    const auto first = std::ssize(candles.series);
    const int64_t given = add_instrument(candles, table, series);
    const int64_t shown = given == kAmount ? kFields : given;
    Group& group = groups.emplace_back(Group{candles.series.back().timeline});
    for (int64_t field = 0; field < kFields; ++field) {
      group.series.push_back(first + field);
      if (wanted.empty() && field < shown) group.targets.push_back(first + field);
    }
    if (wanted.empty() && shown > given) derived.insert(first + kAmount);
    for (const std::string& target : wanted) {
      require(field_of(target) < shown, table.source, ": data.targets names '", target,
              "', which is no part of its candles");
      group.targets.push_back(first + field_of(target));
    }
  }
  table = std::move(candles);
  return groups;
}

at::Tensor stamps_of(const std::vector<series::Time>& times) {
  constexpr series::Micros kMinute = 60 * series::kSecond;
  std::vector<int64_t> stamps;
  for (const series::Time time : times) {
    const int64_t minute = series::time_of_week(time.wall()) / kMinute;
    const series::Date date = series::Date::of(time.wall());
    stamps.insert(stamps.end(), {minute % 60, minute / 60 % 24, minute / 1440, date.day, date.months % 12 + 1});
  }
  return at::tensor(stamps).view({-1, 5});
}

}  // namespace keel::tasks::forecast
