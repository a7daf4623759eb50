#pragma once

#include <set>
#include <vector>

#include "data/series/clock.hpp"

namespace keel::series {

/// When a table has rows: every so many months or microseconds, or in the same hours of each week.
class Calendar {
 public:
  Calendar() = default;
  /// From two or more rising `times`. `holidays` are midnights on the wall clock.
  Calendar(const std::vector<Time>& times, Clock clock, std::set<Micros> holidays);

  /// Whether two rows can lie this far apart.
  [[nodiscard]] bool allows(Time earlier, Time later) const;
  [[nodiscard]] Time after(Time time) const;
  /// The times between two rows at which a row is lacking, up to `most`. Where nights or weekends have no rows, a
  /// whole day without any lacks none if the table `has_holidays`.
  [[nodiscard]] std::vector<Time> between(Time earlier, Time later, int64_t most, bool has_holidays = true) const;

  /// The rows of a day, or of a week of days, or of a year of weeks or months; otherwise 1.
  [[nodiscard]] int64_t season() const;
  /// Such as "every 5 minutes, on 5 days of the week".
  [[nodiscard]] std::string describe() const;
  [[nodiscard]] const Clock& clock() const { return clock_; }

 private:
  bool find_months(const std::vector<Time>& times);
  void find_week(const std::vector<Time>& times);
  /// On the axis along which the rows are evenly spaced.
  [[nodiscard]] int64_t position(Time time) const;

  Clock clock_;
  std::set<Micros> holidays_;
  int64_t months_ = 0;
  int day_of_month_ = 1;
  Micros step_ = 0;
  std::vector<Micros> week_;  // The times of the week that have a row. Empty if nothing is ever closed.
  int64_t open_days_ = 7;
  int64_t rows_a_day_ = 0;
};

}  // namespace keel::series
