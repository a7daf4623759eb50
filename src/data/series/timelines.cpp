#include "data/series/timelines.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>

#include "core/error.hpp"

namespace keel::series {
namespace {

/// Fewer rows may be evenly spaced by chance.
constexpr size_t kFewestRowsOfACalendar = 6;

/// From the first to the last row in which any of `columns` is a target with a value, and the rows after them.
Stretch stretch_of(const Rows& rows, std::span<const Row> item, std::vector<size_t> columns) {
  const auto has_target = [&](const Row& row) {
    return std::ranges::any_of(
        columns, [&](size_t i) { return rows.columns[i].role == Role::target && !std::isnan(rows.value(row, i)); });
  };
  const auto first = std::ranges::find_if(item, has_target);
  if (first == item.end()) return {item, item.size(), std::move(columns)};
  const auto history = static_cast<size_t>(std::find_if(item.rbegin(), item.rend(), has_target).base() - first);
  return {{first, item.end()}, history, std::move(columns)};
}

/// In a wide table, a column that lacks only a few of the last values stays with the others.
std::vector<Stretch> stretches_of_columns(const Rows& rows, const Stretch& whole) {
  std::map<size_t, std::vector<size_t>> by_end;
  for (const size_t column : whole.columns) {
    const Stretch own = stretch_of(rows, whole.rows.first(whole.history), {column});
    const size_t lacking = own.rows.size() - own.history;
    by_end[lacking > std::max(whole.history / 5, kFewestRowsOfACalendar) ? lacking : 0].push_back(column);
  }
  std::vector<Stretch> stretches;
  stretches.reserve(by_end.size());
  for (auto& [lacking, columns] : by_end)
    stretches.push_back(stretch_of(rows, whole.rows.first(lacking > 0 ? whole.history - lacking : whole.rows.size()),
                                   std::move(columns)));
  return stretches;
}

/// A row for each of the times of `stretches`, in order.
std::vector<Row> distinct_rows(const Rows& rows, const std::vector<Stretch*>& stretches) {
  std::vector<Row> found;
  std::vector<bool> is_seen(rows.times.size());
  for (const Stretch* stretch : stretches) {
    for (const Row& row : stretch->rows) {
      if (!is_seen[row.time]) found.push_back(row);
      is_seen[row.time] = true;
    }
  }
  const auto instant = [&](const Row& row) { return rows.time(row).instant; };
  std::ranges::stable_sort(found, {}, instant);
  found.erase(std::ranges::unique(found, {}, instant).begin(), found.end());
  return found;
}

Calendar calendar_of(const Rows& rows, std::span<const Row> some, const TableOptions& options) {
  std::vector<Time> times;
  for (const Row& row : some) times.push_back(rows.time(row));
  return {times, rows.clock, options.holidays};
}

/// The calendar of `some` rows in words, if they fill nearly all of it.
std::optional<std::string> own_step(const Rows& rows, std::span<const Row> some, const TableOptions& options) {
  if (some.size() < kFewestRowsOfACalendar) return std::nullopt;
  const Calendar calendar = calendar_of(rows, some, options);
  int64_t room = std::ssize(some) / 10 + 1;
  for (size_t i = 1; i < some.size() && room > 0; ++i) {
    const Time earlier = rows.time(some[i - 1]);
    const Time later = rows.time(some[i]);
    room = calendar.allows(earlier, later) ? room - std::ssize(calendar.between(earlier, later, room)) : 0;
  }
  return room > 0 ? std::optional(calendar.describe()) : std::nullopt;
}

Timeline timeline_of(const Rows& rows, const std::vector<Row>& distinct, Calendar own, const TableOptions& options) {
  Timeline timeline{.calendar = std::move(own)};
  const Calendar& calendar = timeline.calendar;
  for (size_t i = 0; i < distinct.size(); ++i) {
    const Time time = rows.time(distinct[i]);
    if (i > 0) {
      const Time before = timeline.times.back();
      const auto refuse = [&](const std::string& problem) {
        throw InputError(rows.place(distinct[i]), ": rows come ", calendar.describe(), ", but ", rows.clock.text(time),
                         " follows ", rows.clock.text(before), " of line ", distinct[i - 1].line, problem);
      };
      if (!calendar.allows(before, time))
        refuse(". Resample the table to even steps, or set data.time_zone (--time-zone) if the clocks changed");
      const int64_t room = options.fill_gaps ? table::kMaxRows - std::ssize(timeline.times) : 0;
      const std::vector<Time> lacking = calendar.between(before, time, room, options.missing != Missing::zero);
      if (options.fill_gaps && std::ssize(lacking) >= room) {
        refuse(concat(". With its gaps the table has more than ", with_commas(table::kMaxRows),
                      " rows, which is the limit; correct the time, or split the file"));
      }
      timeline.times.insert(timeline.times.end(), lacking.begin(), lacking.end());
      timeline.lines.resize(timeline.times.size());
    }
    timeline.times.push_back(time);
    timeline.lines.push_back(distinct[i].line);
  }
  return timeline;
}

/// What the stretches of a timeline have in common.
struct Likeness {
  auto operator<=>(const Likeness&) const = default;

  Micros end = 0;
  std::string step;
  int halvings = 0;  ///< Of the longest's span. So each series has rows in every part when its timeline is split.
};

std::map<Likeness, std::vector<Stretch*>> group_alike(const std::vector<Stretch*>& stretches, const Rows& rows,
                                                      const std::string& common_step, const TableOptions& options) {
  const auto end_of = [&](const Stretch* one) { return rows.time(one->rows[one->history - 1]).instant; };
  const Micros last = end_of(std::ranges::max(stretches, {}, end_of));
  if (options.one_calendar || stretches.size() == 1) return {{{last, common_step}, stretches}};

  std::map<std::vector<int32_t>, std::string> steps;
  std::map<Likeness, std::vector<Stretch*>> by_end;
  for (Stretch* stretch : stretches) {
    if (options.missing == Missing::zero) {
      by_end[{last, common_step}].push_back(stretch);
      continue;
    }
    std::vector<int32_t> times;
    for (const Row& row : stretch->rows) times.push_back(row.time);
    const auto [step, is_new] = steps.try_emplace(std::move(times));
    if (is_new) step->second = own_step(rows, stretch->rows, options).value_or(common_step);
    by_end[{end_of(stretch), step->second}].push_back(stretch);
  }
  std::map<Likeness, std::vector<Stretch*>> groups;
  for (const auto& [alike, members] : by_end) {
    const auto span = [&](const Stretch* one) {
      return static_cast<uint64_t>(alike.end - rows.time(one->rows[0]).instant) + 1;
    };
    const uint64_t longest = span(std::ranges::max(members, {}, span));
    for (Stretch* one : members)
      groups[{alike.end, alike.step, static_cast<int>(std::bit_width(longest / span(one)))}].push_back(one);
  }
  return groups;
}

}  // namespace

std::vector<Stretch> find_stretches(const Rows& rows, const std::vector<size_t>& columns, const TableOptions& options) {
  std::vector<Stretch> stretches;
  for (const std::span<const Row> item : rows.by_item())
    stretches.push_back(options.one_calendar ? Stretch{item, item.size(), columns} : stretch_of(rows, item, columns));
  const bool are_targets = std::ranges::all_of(columns, [&](size_t i) { return rows.columns[i].role == Role::target; });
  if (options.one_calendar || options.missing == Missing::zero || !options.fill_gaps || stretches.size() > 1 ||
      !are_targets)
    return stretches;
  return stretches_of_columns(rows, stretches[0]);
}

void set_timelines(Table& table, std::vector<Stretch>& stretches, const Rows& rows, const TableOptions& options) {
  std::vector<Stretch*> all;
  int64_t series = 0;
  for (Stretch& stretch : stretches) {
    all.push_back(&stretch);
    series += std::ssize(stretch.columns);
  }
  const std::vector<Row> of_file = distinct_rows(rows, all);
  require(of_file.size() >= 2, table.source, " has a single time, and a series needs at least two");
  const Calendar common = calendar_of(rows, of_file, options);

  for (const auto& [alike, members] : group_alike(all, rows, common.describe(), options)) {
    std::vector<Row> distinct = distinct_rows(rows, members);
    // Under data.missing: zero, the members' own rows may stop short of their end.
    if (const auto last =
            std::ranges::lower_bound(distinct, alike.end, {}, [&](const Row& row) { return rows.time(row).instant; });
        last == distinct.end() || rows.time(*last).instant != alike.end)
      distinct.insert(last,
                      *std::ranges::find(of_file, alike.end, [&](const Row& row) { return rows.time(row).instant; }));
    for (Stretch* member : members) member->timeline = std::ssize(table.timelines);
    Timeline& timeline = table.timelines.emplace_back(timeline_of(
        rows, distinct, alike.step == common.describe() ? common : calendar_of(rows, distinct, options), options));
    const int64_t history =
        std::ranges::upper_bound(timeline.times, alike.end, {}, &Time::instant) - timeline.times.begin();
    timeline.first = -history;
    table.rows = std::max(table.rows, history);
    table.ahead = std::max(table.ahead, std::ssize(timeline.times) - history);
    require_few_values(table.source, series, table.rows + table.ahead);
  }
  for (Timeline& timeline : table.timelines) timeline.first += table.rows;
}

}  // namespace keel::series
