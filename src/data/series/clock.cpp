#include "data/series/clock.hpp"

#include <cctz/time_zone.h>

#include "core/error.hpp"

namespace keel::series {
namespace {

using TimePoint = cctz::time_point<std::chrono::microseconds>;

cctz::civil_second civil(Micros wall) { return cctz::civil_second() + (wall - phase(wall, kSecond)) / kSecond; }

cctz::time_zone load_zone(const std::string& name) {
  cctz::time_zone zone;
  // cctz would take a path, too.
  require(!name.starts_with('/') && name.find_first_of(".:") == std::string::npos && cctz::load_time_zone(name, &zone),
          "data.time_zone: the tz database has no zone '", name, "'; expected a name such as Europe/Berlin");
  return zone;
}

}  // namespace

Date Date::of(Micros wall) {
  const cctz::civil_second time = civil(wall);
  return {time.year() * 12 + time.month() - 1, time.day()};
}

Micros Date::wall() const {
  const cctz::civil_month month = cctz::civil_month(0, 1) + months;
  return (std::min(cctz::civil_day(month) + (day - 1), cctz::civil_day(month + 1) - 1) - cctz::civil_day()) * kDay;
}

void Clock::require_known_zone() const {
  if (!zone.empty()) load_zone(zone);
}

Time Clock::at_instant(Time time) const {
  if (zone.empty()) return time;
  return {time.instant, load_zone(zone).lookup(TimePoint(std::chrono::microseconds(time.instant))).offset * kSecond};
}

Time Clock::at_wall(Micros wall, Micros offset, bool second) const {
  if (zone.empty()) return {wall - offset, offset};
  const cctz::time_zone::civil_lookup found = load_zone(zone).lookup(civil(wall));
  return at_instant({(second ? found.post : found.pre).time_since_epoch().count() * kSecond + phase(wall, kSecond)});
}

std::string Clock::text(Time time) const {
  if (counts) return std::to_string(time.instant / kSecond);
  const char* format = !has_hours ? "%E4Y-%m-%d" : has_offsets ? "%E4Y-%m-%d %H:%M:%E*S%Ez" : "%E4Y-%m-%d %H:%M:%E*S";
  return cctz::format(format, TimePoint(std::chrono::microseconds(time.instant)),
                      cctz::fixed_time_zone(cctz::seconds(time.offset / kSecond)));
}

}  // namespace keel::series
