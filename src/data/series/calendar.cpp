#include "data/series/calendar.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <numeric>

#include "core/strings.hpp"

namespace keel::series {
namespace {

constexpr Micros kWeek = 7 * kDay;
constexpr int64_t kSaturday = 5;

/// Of equally common values, the least.
template <typename Value>
int64_t commonest(size_t count, const Value& value) {
  std::map<int64_t, int64_t> counts;
  for (size_t i = 0; i < count; ++i) ++counts[value(i)];
  return std::ranges::max_element(counts, {}, [](const auto& entry) { return entry.second; })->first;
}

}  // namespace

Calendar::Calendar(const std::vector<Time>& times, Clock clock, std::set<Micros> holidays)
    : clock_(std::move(clock)), holidays_(std::move(holidays)) {
  if (!clock_.counts && find_months(times)) return;
  const auto gap = [&](size_t i) {
    // A day stays a day when the clocks change.
    const Micros on_the_wall = times[i + 1].wall() - times[i].wall();
    return on_the_wall > 0 && on_the_wall % kDay == 0 ? on_the_wall : times[i + 1].instant - times[i].instant;
  };
  step_ = commonest(times.size() - 1, gap);
  // Where most days are left out, no gap is the usual one.
  size_t usual = 0;
  Micros divisor = 0;
  for (size_t i = 0; i + 1 < times.size(); ++i) {
    usual += gap(i) == step_ ? 1 : 0;
    divisor = std::gcd(divisor, gap(i));
  }
  if (2 * usual < times.size() - 1 && (clock_.counts || divisor % kDay == 0)) step_ = divisor;
  if (clock_.counts || kDay % step_ != 0) return;
  rows_a_day_ = kDay / step_;
  find_week(times);
}

// The day may wander a little, as the last working day of a month does.
bool Calendar::find_months(const std::vector<Time>& times) {
  std::vector<Date> dates;
  int64_t months = 0;
  for (const Time time : times) {
    const Date date = Date::of(time.wall());
    if (!dates.empty()) {
      if (date.months <= dates.back().months || std::abs(date.day - dates[0].day) > 5) return false;
      months = std::gcd(months, date.months - dates.back().months);
    }
    dates.push_back(date);
  }
  months_ = months;
  const bool are_ends = std::ranges::all_of(times, [](Time time) { return Date::of(time.wall() + kDay).day == 1; });
  day_of_month_ = are_ends ? 31 : static_cast<int>(commonest(dates.size(), [&](size_t i) { return dates[i].day; }));
  return true;
}

// A time that never has a row is closed, once the table is long enough for that to be no accident.
void Calendar::find_week(const std::vector<Time>& times) {
  std::set<Micros> of_day;
  std::set<Micros> of_week;
  std::array<bool, 7> has_rows{};
  for (const Time time : times) {
    of_day.insert(phase(time.wall(), kDay));
    of_week.insert(time_of_week(time.wall()));
    has_rows.at(time_of_week(time.wall()) / kDay) = true;
  }
  const Micros span = times.back().wall() - times.front().wall();
  const int64_t seen = std::ssize(of_day);
  const bool repeats = 3 * seen <= 2 * std::ssize(times);
  const bool has_nights = repeats && seen < rows_a_day_ && (4 * seen <= 3 * rows_a_day_ || span >= 5 * kDay);
  const bool spans_weekend = time_of_week(times.front().wall()) + span >= kWeek;
  const bool has_weekends = !has_rows[kSaturday] && !has_rows[kSaturday + 1] && (spans_weekend || has_nights);
  const auto is_closed = [&](int64_t day) {
    return !has_rows.at(day) && (span >= 2 * kWeek || (has_weekends && day >= kSaturday));
  };
  int64_t open_days = 0;
  for (int64_t day = 0; day < 7; ++day) open_days += is_closed(day) ? 0 : 1;
  if (!repeats || (!has_nights && seen > rows_a_day_ + (step_ == kDay ? 0 : 1))) return;
  if (!has_nights && open_days == 7 && holidays_.empty()) return;

  open_days_ = open_days;
  rows_a_day_ = seen;
  for (int64_t day = 0; day < 7; ++day) {
    for (const Micros hour : of_day) {
      // Some markets open on Sunday night, or close early on Fridays.
      const bool is_unused = open_days < 7 && span >= 3 * kWeek && !of_week.contains(day * kDay + hour);
      if (!is_closed(day) && !is_unused) week_.push_back(day * kDay + hour);
    }
  }
}

int64_t Calendar::position(Time time) const {
  if (months_ > 0) return Date::of(time.wall()).months;
  return !week_.empty() || step_ % kDay == 0 ? time.wall() : time.instant;
}

bool Calendar::allows(Time earlier, Time later) const {
  return months_ > 0 || !week_.empty() || (position(later) - position(earlier)) % step_ == 0;
}

Time Calendar::after(Time time) const {
  Micros wall = time.wall();
  if (months_ > 0) {
    wall = Date{position(time) + months_, day_of_month_}.wall() + phase(wall, kDay);
  } else if (!week_.empty()) {
    do {
      const auto next = std::ranges::upper_bound(week_, time_of_week(wall));
      wall += (next == week_.end() ? kWeek + week_.front() : *next) - time_of_week(wall);
    } while (holidays_.contains(midnight(wall)));
  } else if (step_ % kDay == 0) {
    wall += step_;
  } else {
    return clock_.at_instant({time.instant + step_, time.offset});
  }
  const Time first = clock_.at_wall(wall, time.offset);
  return first.instant > time.instant ? first : clock_.at_wall(wall, time.offset, true);
}

std::vector<Time> Calendar::between(Time earlier, Time later, int64_t most, bool has_holidays) const {
  std::vector<Time> lacking;
  const Micros last_day = midnight(later.wall());
  const auto is_before = [&](Time time) { return position(time) < position(later) && time.instant < later.instant; };
  for (Time time = after(earlier); is_before(time) && std::ssize(lacking) < most; time = after(time)) {
    const Micros day = midnight(time.wall());
    if (has_holidays && !week_.empty() && day != midnight(earlier.wall()) && day != last_day) {
      time.instant = last_day - 1 - time.offset;
    } else {
      lacking.push_back(time);
    }
  }
  return lacking;
}

int64_t Calendar::season() const {
  if (months_ > 0) return 12 % months_ == 0 ? 12 / months_ : 1;
  if (step_ == kWeek) return 52;
  return step_ == kDay ? open_days_ : std::max<int64_t>(rows_a_day_, 1);
}

std::string Calendar::describe() const {
  const auto every = [](int64_t count, const char* unit) {
    return count == 1 ? concat("every ", unit) : concat("every ", count, " ", unit, "s");
  };
  if (clock_.counts) return every(step_ / kSecond, "step");
  if (months_ > 0) return every(months_, "month");
  std::string text = every(step_, "microsecond");
  for (const auto& [size, unit] : {std::pair{kSecond / 1000, "millisecond"},
                                   {kSecond, "second"},
                                   {60 * kSecond, "minute"},
                                   {3600 * kSecond, "hour"},
                                   {kDay, "day"}}) {
    if (step_ % size == 0) text = every(step_ / size, unit);
  }
  if (!week_.empty() && rows_a_day_ * step_ < kDay) text += concat(", ", rows_a_day_, " times a day");
  return open_days_ < 7 ? concat(text, ", on ", open_days_, " days of the week") : text;
}

}  // namespace keel::series
