#pragma once

#include <cstdint>
#include <string>

namespace keel::series {

using Micros = int64_t;
inline constexpr Micros kSecond = 1'000'000;
inline constexpr Micros kDay = 86'400 * kSecond;

/// What is left of `time` after whole `period`s, also before 1970.
constexpr Micros phase(Micros time, Micros period) { return (time % period + period) % period; }
constexpr Micros midnight(Micros wall) { return wall - phase(wall, kDay); }
/// The time since Monday's midnight. 1970 began on a Thursday.
constexpr Micros time_of_week(Micros wall) { return phase(wall + 3 * kDay, 7 * kDay); }

struct Time {
  /// What a local clock shows, counted from its 1970.
  [[nodiscard]] Micros wall() const { return instant + offset; }

  Micros instant = 0;  ///< Unix time.
  Micros offset = 0;   ///< From UTC.
};

struct Date {
  static Date of(Micros wall);
  /// Its midnight. A day past the end of the month is the month's last.
  [[nodiscard]] Micros wall() const;

  int64_t months;  ///< Since January of the year 0.
  int day;         ///< From 1.
};

/// How a table's local times relate to UTC. Without a zone, a time keeps the offset that it has.
struct Clock {
  /// Throws an InputError unless the tz database has `zone`.
  void require_known_zone() const;

  [[nodiscard]] Time at_instant(Time time) const;
  /// Of an hour that the zone repeats, the first or the second occurrence. An hour that it skips comes out changed.
  [[nodiscard]] Time at_wall(Micros wall, Micros offset, bool second = false) const;

  /// ISO 8601, with a space for the T.
  [[nodiscard]] std::string text(Time time) const;

  std::string zone;
  bool has_offsets = false;
  bool has_hours = false;  ///< Whether any time is not a midnight.
  bool counts = false;     ///< Whether the times are mere numbers, which stand for seconds here.
};

}  // namespace keel::series
