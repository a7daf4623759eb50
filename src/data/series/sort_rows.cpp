#include <algorithm>
#include <cmath>
#include <map>

#include "core/characters.hpp"
#include "core/error.hpp"
#include "core/log.hpp"
#include "data/series/series_rows.hpp"

namespace keel::series {
namespace {

/// Clocks go back in a weekend's night, in the autumn of either hemisphere.
bool may_come_twice(const Clock& clock, Time time) {
  const int64_t month = Date::of(time.wall()).months % 12 + 1;
  return clock.has_hours && !clock.has_offsets && time_of_week(time.wall()) >= 5 * kDay &&
         phase(time.wall(), kDay) < kDay / 6 && (month == 3 || month == 4 || (month >= 9 && month <= 11));
}

/// Makes one row of two at the same time, if the clocks may have gone back.
void merge(Rows& rows, const Row& kept, const Row& other, bool is_third) {
  const Time time = rows.time(kept);
  const auto cells = [&](const Row& row) {
    return std::span(rows.values).subspan(row.slot * rows.columns.size(), rows.columns.size());
  };
  const auto [first, second] = std::minmax(kept, other, [](const Row& a, const Row& b) { return a.slot < b.slot; });
  require(may_come_twice(rows.clock, time) && !is_third, rows.place(second), ": the time ", rows.clock.text(time),
          " repeats that of ",
          first.slot < rows.first_future_slot && second.slot >= rows.first_future_slot ? rows.place(first)
                                                                                       : concat("line ", first.line),
          ". Remove one of the rows. If they are of different series, name the columns that tell them "
          "apart with data.series_column (--series-column). If the clocks went back, set data.time_zone (--time-zone)");
  std::ranges::transform(cells(kept), cells(other), cells(kept).begin(),
                         [](double a, double b) { return (std::fmin(a, b) + std::fmax(a, b)) / 2; });
}

/// Keys that differ only in case or spaces are two series if both have their share of the same times.
void refuse_misspelled_keys(const Rows& rows) {
  const std::vector<std::span<const Row>> items = rows.by_item();
  std::map<std::string, size_t> seen;
  for (size_t item = 0; item < items.size(); ++item) {
    std::string key = lower_case(rows.items[item]);
    std::erase(key, ' ');
    const size_t other = seen.try_emplace(key, item).first->second;
    if (other == item) continue;
    const auto [rare, usual] =
        items[item].size() < items[other].size() ? std::pair(item, other) : std::pair(other, item);
    const auto instant = [&](const Row& row) { return rows.time(row).instant; };
    const bool overlap = std::ranges::any_of(items[rare], [&](const Row& row) {
      return std::ranges::binary_search(items[usual], instant(row), {}, instant);
    });
    require(overlap && 10 * items[rare].size() > items[usual].size(), rows.place(items[rare][0]), ": '",
            rows.items[rare], "' is likely a mistake for '", rows.items[usual], "'; they have ", items[rare].size(),
            " and ", with_commas(std::ssize(items[usual])), " rows. Spell them alike, or name them apart");
  }
}

}  // namespace

void sort_rows(Rows& rows) {
  const auto key = [&](const Row& row) { return std::pair(row.item, rows.time(row).instant); };
  const auto sort = [&] {
    if (!std::ranges::is_sorted(rows.rows, {}, key)) std::ranges::stable_sort(rows.rows, {}, key);
  };
  sort();
  // With a zone, the files' order tells which of two equal hours is which.
  for (size_t i = rows.rows.size() - 1; i > 0 && !rows.clock.zone.empty(); --i) {
    if (key(rows.rows[i]) != key(rows.rows[i - 1])) continue;
    const Time time = rows.time(rows.rows[i]);
    rows.rows[i].time = static_cast<int32_t>(rows.times.size());
    rows.times.push_back(rows.clock.at_wall(time.wall(), time.offset, true));
  }
  sort();

  size_t kept = 0;
  bool has_merged = false;
  std::optional<Row> first_merged;
  for (size_t i = 1; i < rows.rows.size(); ++i) {
    const bool repeats = key(rows.rows[i]) == key(rows.rows[kept]);
    if (repeats) {
      merge(rows, rows.rows[kept], rows.rows[i], has_merged);
      if (!first_merged) first_merged = rows.rows[i];
    } else {
      rows.rows[++kept] = rows.rows[i];
    }
    has_merged = repeats;
  }
  if (first_merged) {
    log::info(rows.place(*first_merged), ": ", rows.clock.text(rows.time(*first_merged)),
              " comes twice, as when the clocks go back. keel takes the mean of such rows; with data.time_zone it "
              "keeps both");
  }
  rows.rows.resize(kept + 1);
  refuse_misspelled_keys(rows);
}

}  // namespace keel::series
