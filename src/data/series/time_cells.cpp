#include "data/series/time_cells.hpp"

#include <cctz/time_zone.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <optional>

#include "core/characters.hpp"
#include "core/error.hpp"

namespace keel::series {
namespace {

constexpr size_t kLongestTime = 64;
constexpr Micros kYear = 31'556'952 * kSecond;

/// What the cells of one column have in common, and a single cell cannot tell.
struct Style {
  bool day_first = false;
  bool is_compact = false;  ///< Whether 2024010100 is an hour of 2024, and not a Unix time.
};

struct Reading {
  bool operator==(const Reading&) const = default;

  Micros wall = 0;
  std::optional<Micros> offset;
};

std::optional<Micros> parse_as(const std::string& format, const std::string& text) {
  cctz::time_point<cctz::seconds> whole;
  if (!cctz::parse(format, text, cctz::utc_time_zone(), &whole)) return std::nullopt;
  const int64_t years = whole.time_since_epoch().count() / (kYear / kSecond);
  if (years < -1000 || years > 1000) return std::nullopt;
  cctz::time_point<std::chrono::microseconds> point;
  cctz::parse(format, text, cctz::utc_time_zone(), &point);
  return point.time_since_epoch().count();
}

Strings usual_formats(bool day_first) {
  const std::string first = day_first ? "%d" : "%m";
  const std::string second = day_first ? "%m" : "%d";
  const Strings dates{"%E4Y-%m-%d",
                      "%E4Y/%m/%d",
                      "%E4Y.%m.%d",
                      "%E4Y%m%d",
                      "%E4Y年%m月%d日",
                      "%d.%m.%E4Y",
                      "%d.%m.%y",
                      "%d %b %E4Y",
                      "%d-%b-%E4Y",
                      "%d-%b-%y",
                      "%b %d, %E4Y",
                      "%b %d %E4Y",
                      first + "/" + second + "/%E4Y",
                      first + "-" + second + "-%E4Y",
                      first + "/" + second + "/%y"};
  Strings formats{"%E4Y-%m", "%E4Y/%m", "%E4YM%m", "%m/%E4Y", "%b %E4Y", "%b-%E4Y", "%E4Y-%b", "%E4Y年%m月"};
  for (const std::string& date : dates) {
    for (const char* time :
         {"", "T%H:%M:%E*S", " %H:%M:%E*S", "T%H:%M", " %H:%M", " %I:%M:%S %p", " %I:%M %p", "T%H%M%S"})
      formats.push_back(date + time);
  }
  return formats;
}

/// A year, a compact date or time, or a Unix time in seconds or in their thousandths, down to nanoseconds.
std::optional<Reading> read_digits(const std::string& text, const Style& style) {
  const size_t digits = std::min(text.find('.'), text.size());
  if (digits <= 8 || digits == 14 || style.is_compact) {
    if (digits % 2 != 0 || digits < 4 || digits > 14 || text.find_first_not_of(".0", digits) != std::string::npos)
      return std::nullopt;
    const std::optional<Micros> wall = parse_as(std::string("%E4Y%m%d%H%M%S", digits), text.substr(0, digits));
    return wall && *wall > -500 * kYear && *wall < 230 * kYear ? std::optional(Reading{*wall}) : std::nullopt;
  }
  if (digits % 3 == 2 || digits > 19) return std::nullopt;
  std::string micros = text;
  std::erase(micros, '.');
  micros.resize(digits % 3 == 0 ? 15 : 16, '0');
  Reading reading{0, 0};
  std::from_chars(micros.data(), micros.data() + micros.size(), reading.wall);
  return reading;
}

/// Takes "Z", "UTC" or "+01:00" off the end of a time of day.
std::optional<Micros> take_offset(std::string& text) {
  const size_t hour = text.find_first_of(":T", 6);
  if (hour == std::string::npos) return std::nullopt;
  std::optional<Micros> offset;
  if (const size_t sign = text.find_first_of("+-", hour); sign != std::string::npos) {
    const std::optional<Micros> epoch = parse_as("%Ez", text.substr(sign));
    if (!epoch) return std::nullopt;
    offset = -*epoch;
    text.resize(sign);
  }
  for (const std::string_view utc : {"Z", "UTC", "GMT"}) {
    if (!text.ends_with(utc)) continue;
    text.resize(text.size() - utc.size());
    return offset.value_or(0);
  }
  return offset;
}

/// `hint` is the format that the cell before had.
std::optional<Reading> read_cell(std::string_view cell, const Style& style, size_t& hint) {
  if (cell.size() > kLongestTime) return std::nullopt;
  std::string text = narrowed(cell);
  if (text.starts_with('\'')) text.erase(0, 1);
  if (text.starts_with('-') || std::ranges::none_of(text, is_digit)) return std::nullopt;
  if (text.find_first_not_of("0123456789.") == std::string::npos && std::ranges::count(text, '.') < 2)
    return read_digits(text, style);
  if (const size_t q = text.find('Q'); (q == 4 || q == 5) && q + 2 == text.size() && is_one_of(text.back(), "1234"))
    text = concat(text.substr(0, 4), "-", 3 * (text.back() - '0') - 2);
  const std::optional<Micros> offset = take_offset(text);
  static const std::array kFormats{usual_formats(false), usual_formats(true)};
  const Strings& formats = kFormats.at(style.day_first ? 1 : 0);
  for (size_t tried = 0; tried <= formats.size(); ++tried) {
    const size_t index = tried == 0 ? hint : tried - 1;
    if (const std::optional<Micros> wall = parse_as(formats[index], text)) {
      hint = index;
      return Reading{*wall, offset};
    }
  }
  return std::nullopt;
}

/// Stops before the first cell that it cannot read.
std::vector<Reading> read_in_style(const std::vector<TimeCell>& cells, const Style& style, const std::string& format) {
  std::vector<Reading> readings;
  size_t hint = 0;
  const bool is_absolute = format.find('z') != std::string::npos || format.find("%s") != std::string::npos;
  for (const TimeCell& cell : cells) {
    std::optional<Reading> reading;
    if (format.empty()) {
      reading = read_cell(cell.text, style, hint);
    } else if (const std::optional<Micros> wall = parse_as(format, cell.text)) {
      reading = {*wall, is_absolute ? std::optional<Micros>(0) : std::nullopt};
    }
    if (!reading) break;
    readings.push_back(*reading);
  }
  return readings;
}

std::vector<Reading> read_all(const std::vector<TimeCell>& cells, const TimeOptions& options,
                              const std::string& source) {
  const bool is_compact = std::ranges::all_of(cells, [](const TimeCell& cell) {
    return std::ranges::all_of(cell.text, is_digit) && read_digits(cell.text, {.is_compact = true});
  });
  std::vector<Reading> readings =
      read_in_style(cells, {options.order == DateOrder::day_first, is_compact}, options.format);
  const auto has_order = [](const TimeCell& cell) { return cell.text.find_first_of("/-") <= 3; };
  if (options.order == DateOrder::unknown && std::ranges::any_of(cells, has_order)) {
    const std::vector<Reading> others = read_in_style(cells, {.day_first = true}, options.format);
    if (readings.size() == cells.size() && others.size() == cells.size() && readings != others) {
      const TimeCell& cell = cells[std::ranges::mismatch(readings, others).in1 - readings.begin()];
      throw InputError(source, ":", cell.line, ": in '", cell.text,
                       "' the day could be the month, and no row settles it; set data.date_order (--date-order) to "
                       "dmy or mdy");
    }
    if (others.size() > readings.size()) readings = others;
  }
  if (readings.size() == cells.size()) return readings;
  const TimeCell& cell = cells[readings.size()];
  throw InputError(source, ":", cell.line, ": expected a time",
                   !options.format.empty() ? " in the format " + options.format
                   : readings.empty()      ? " such as 2024-01-31 14:00"
                                           : " like '" + cells[readings.size() - 1].text + "'",
                   ", found '", cell.text.substr(0, kLongestTime),
                   "'; correct or remove the row, or set data.time_format (--time-format)");
}

/// Years and compact dates are whole numbers too, even if a few of them are mistyped.
std::optional<Times> read_counts(const std::vector<TimeCell>& cells, bool are_dates) {
  Times found{.clock = {.counts = true}};
  size_t dates = 0;
  for (const TimeCell& cell : cells) {
    const std::optional<int64_t> count = read_count(cell.text);
    if (!count) return std::nullopt;
    dates += is_time(cell.text) ? 1 : 0;
    found.times.push_back({*count * kSecond});
  }
  constexpr Micros kSpreadsheetEpoch = 25'569 * kSecond;  // The number of 1970-01-01.
  if (are_dates && std::ranges::all_of(found.times, [](Time time) {
        return time.instant > 10'000 * kSecond && time.instant < 80'000 * kSecond;
      })) {
    for (Time& time : found.times) time.instant = (time.instant - kSpreadsheetEpoch) / kSecond * kDay;
    return Times{found.times};
  }
  const bool are_long = cells[0].text.size() == 8 && dates > 0;
  return are_long || 10 * dates >= 9 * cells.size() ? std::nullopt : std::optional(found);
}

}  // namespace

std::optional<int64_t> read_count(std::string_view cell) {
  if (cell.ends_with(".0")) cell.remove_suffix(2);
  int32_t count = 0;
  const auto [end, error] = std::from_chars(cell.data(), cell.data() + cell.size(), count);
  return error == std::errc() && end == cell.data() + cell.size() ? std::optional<int64_t>(count) : std::nullopt;
}

bool is_time(std::string_view cell) {
  size_t hint = 0;
  return read_cell(cell, {}, hint) || read_cell(cell, {.day_first = true}, hint);
}

Times read_times(const std::vector<TimeCell>& cells, const TimeOptions& options, const std::string& source) {
  if (std::optional<Times> counted = options.format.empty() ? read_counts(cells, options.are_dates) : std::nullopt)
    return *counted;
  Times found{.clock = {options.zone, !options.zone.empty()}};
  Clock& clock = found.clock;
  clock.require_known_zone();
  const std::vector<Reading> readings = read_all(cells, options, source);
  for (size_t i = 0; i < cells.size(); ++i) {
    const auto& [wall, offset] = readings[i];
    const auto& [text, line] = cells[i];
    require(!clock.zone.empty() || offset.has_value() == readings[0].offset.has_value(), source, ":", line, ": of '",
            text, "' and '", cells[0].text, "' only one has a time zone; name the other's with data.time_zone");
    const Time time = offset ? clock.at_instant({wall - *offset, *offset}) : clock.at_wall(wall, 0);
    require(offset || time.wall() == wall, source, ":", line, ": the clocks of ", clock.zone, " skipped '", text,
            "'; correct the row, or data.time_zone");
    clock.has_offsets |= offset.has_value();
    clock.has_hours |= phase(time.wall(), kDay) != 0;
    found.times.push_back(time);
  }
  return found;
}

}  // namespace keel::series
