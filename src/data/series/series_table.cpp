#include "data/series/series_table.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/error.hpp"
#include "core/random.hpp"
#include "core/sha256.hpp"

namespace keel::series {

TableOptions TableOptions::read(Config& config) {
  TableOptions o;
  o.encoding = config.text("data.encoding", o.encoding);
  o.time_column = config.text("data.time_column", "");
  o.series_columns = config.texts("data.series_column");
  std::erase(o.series_columns, "");
  o.targets = config.texts("data.targets");
  o.known = config.texts("data.known");
  o.past = config.texts("data.past");
  o.missing = config.choice("data.missing", o.missing,
                            {{"auto", Missing::ask}, {"zero", Missing::zero}, {"unknown", Missing::unknown}});
  o.one_calendar = config.flag("data.one_calendar", false);
  o.time.format = config.text("data.time_format", "");
  o.time.order =
      config.choice("data.date_order", o.time.order,
                    {{"auto", DateOrder::unknown}, {"dmy", DateOrder::day_first}, {"mdy", DateOrder::month_first}});
  o.time.zone = config.text("data.time_zone", "");
  o.decimal = table::read_decimal_setting(config);
  for (const std::string& day : config.texts("data.holidays")) {
    config.check(day.size() == 10 && day[4] == '-' && is_time(day), "data.holidays",
                 concat("expected dates such as 2024-12-25, found '", day, "'"));
    o.holidays.insert(read_times({{day}}, {}, "data.holidays").times[0].wall());
  }
  return o;
}

std::vector<Time> Timeline::between(int64_t begin, int64_t end) const {
  std::vector<Time> found(times.begin() + (begin - first), times.begin() + std::min(end - first, std::ssize(times)));
  for (Time last = times.back(); std::ssize(found) < end - begin;) {
    found.push_back(last = calendar.after(last));
    require(Date::of(last.wall()).months / 12 <= 9999, "the rows come ", calendar.describe(),
            ", so the horizon runs past the year 9999");
  }
  return found;
}

Strings Table::names() const {
  Strings all;
  for (const Series& one : series) all.push_back(one.name);
  return all;
}

std::string Table::fingerprint() const {
  Sha256 digest;
  digest.add(join(names(), "\n"));
  for (const Timeline& timeline : timelines)
    digest.add({reinterpret_cast<const char*>(timeline.times.data()), timeline.times.size() * sizeof(Time)});
  digest.add({reinterpret_cast<const char*>(values.data()), values.size() * sizeof(double)});
  return digest.finish_hex();
}

std::string Table::summary() const {
  int64_t targets = 0;
  int64_t missing = 0;
  for (int64_t i = 0; i < std::ssize(series); ++i) {
    if (series[i].role != Role::target) continue;
    ++targets;
    missing += std::ranges::count_if(values_of(i).first(rows).subspan(timeline_of(i).first),
                                     [](double value) { return std::isnan(value); });
  }
  std::set<std::string> steps;
  int64_t gaps = 0;
  for (const Timeline& timeline : timelines) {
    if (steps.size() < 3) steps.insert(timeline.calendar.describe());
    gaps += std::ranges::count(timeline.lines, 0);
  }
  const Timeline& earliest = std::ranges::min(timelines, {}, [](const Timeline& one) { return one.times[0].instant; });
  const Timeline& latest =
      std::ranges::max(timelines, {}, [&](const Timeline& one) { return one.at(rows - 1).instant; });
  return concat(source, ": ", with_commas(targets), " series of ", timelines.size() > 1 ? "up to " : "",
                with_commas(rows), " rows, ", join({steps.begin(), steps.end()}, " or "), ", from ",
                earliest.text(earliest.first), " to ", latest.text(rows - 1),
                timelines.size() > 1 ? concat(", on ", with_commas(std::ssize(timelines)), " calendars") : "",
                missing > 0 ? concat("; missing values: ", with_commas(missing)) : "",
                gaps > 0 ? concat("; rows that the file lacks: ", with_commas(gaps)) : "",
                ahead > 0 ? concat("; future rows: ", with_commas(ahead)) : "");
}

Table synthetic_table(const Strings& names, int64_t rows) {
  Table table{.source = "synthetic series", .rows = rows};
  Timeline& timeline = table.timelines.emplace_back();
  const Micros start = Date{int64_t{2024} * 12, 1}.wall();
  for (int64_t row = 0; row < rows; ++row) {
    timeline.times.push_back({start + row * kDay / 24});
    timeline.lines.push_back(row + 2);
  }
  timeline.calendar = {timeline.times, {.has_hours = true}, {}};
  for (uint64_t series = 0; series < names.size(); ++series) {
    table.series.push_back({names[series]});
    Random random{series};
    const auto shift = static_cast<double>(series);
    double drift = 0;
    for (int64_t row = 0; row < rows; ++row) {
      const double turn = 2 * std::numbers::pi * static_cast<double>(row) / 24;
      drift = 0.99 * drift + 0.05 * random.normal();
      const double shape = std::sin(turn + shift) + 0.5 * std::sin(turn / 7 - shift) + drift + 0.1 * random.normal();
      table.values.push_back((5 + shape) * 100 / (1 + 9 * shift));
    }
  }
  return table;
}

}  // namespace keel::series
