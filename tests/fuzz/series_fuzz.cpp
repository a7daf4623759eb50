#include <algorithm>
#include <cmath>

#include "data/series/series_table.hpp"
#include "harness.hpp"

void keel::fuzz::read(std::string_view input) {
  const unsigned bits = take_options(input);
  series::TableOptions options;
  options.time = {(bits & 64) != 0 ? "%d %b %Y %H%z" : "", static_cast<series::DateOrder>((bits & 3) % 3),
                  (bits & 4) != 0 ? "Europe/Berlin" : ""};
  options.fill_gaps = (bits & 8) == 0;
  if ((bits & 16) != 0) options.holidays = {19'724 * series::kDay};
  if ((bits & 32) != 0) options.series_columns = {"2"};
  if ((bits & 128) != 0) options.missing = series::Missing::zero;
  if ((bits & 3) == 3) options.known = {"3"};
  const series::Table table = series::read_table(as_file("table.csv", input), options);
  expect(table.rows >= 1 && std::ssize(table.values) == std::ssize(table.series) * (table.rows + table.ahead),
         "every cell has a value");
  expect(std::ranges::none_of(table.values, [](double value) { return std::isinf(value); }), "no value is infinite");
  for (const series::Timeline& timeline : table.timelines) {
    const std::vector<series::Time> times = timeline.between(timeline.first, table.rows + 100);
    expect(std::ranges::adjacent_find(times, std::greater_equal{}, &series::Time::instant) == times.end(),
           "times rise");
    expect(timeline.calendar.season() >= 1, "there is a season");
  }
  expect(!table.summary().empty(), "the table can be described");
}
