#include "data/table/number_cells.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "core/characters.hpp"
#include "core/error.hpp"
#include "data/table/cells.hpp"

namespace keel::table {
namespace {

/// Takes each `separator` out of the whole part of `text`, provided that all stand between groups of three digits.
bool ungroup(std::string& text, std::string_view separator) {
  const size_t first = text.find(separator);
  if (first == std::string::npos) return true;
  const size_t start = text.find_first_of("0123456789");
  if (start >= first || first - start > 3 || text[start] == '0' || text.find_first_of(".,") < first) return false;
  for (size_t at = first; text.compare(at, separator.size(), separator) == 0; at += 3) {
    text.erase(at, separator.size());
    if (std::min(text.find_first_not_of("0123456789", at), text.size()) != at + 3) return false;
  }
  return text.find(separator) == std::string::npos;
}

/// Such as 31.01.2024.
bool is_dotted_date(std::string_view cell) {
  const std::string_view date = cell.substr(0, cell.find_first_not_of("0123456789."));
  return date.size() >= 6 && date.find('.') <= 2 && std::ranges::count(date, '.') == 2;
}

/// Of a column whose points all stand before three digits. Where the decimal mark is a comma, people part cells with
/// semicolons and write dates with dots. And beside 921, 1.026 is nearer as a thousand than as one.
bool point_may_group(const Sheet& sheet, size_t column) {
  double largest_whole = 0;
  double least_pointed = HUGE_VAL;
  for (const Record& row : sheet.rows) {
    const std::string_view cell = split_unit(row.cell(column)).first;
    const std::optional<double> value = read_value(cell, Decimal::point);
    if (value && cell.find('.') == std::string_view::npos) {
      largest_whole = std::max(largest_whole, std::abs(*value));
    } else if (value) {
      least_pointed = std::min(least_pointed, std::abs(*value));
    }
  }
  return sheet.delimiter == ';' || std::ranges::any_of(sheet.rows[0].cells, is_dotted_date) ||
         (largest_whole < 1000 && largest_whole > std::sqrt(1000.0) * least_pointed);
}

}  // namespace

Decimal read_decimal_setting(Config& config) {
  return config.choice("data.decimal", Decimal::unknown,
                       {{"auto", Decimal::unknown}, {"point", Decimal::point}, {"comma", Decimal::comma}});
}

std::optional<double> read_value(std::string_view cell, Decimal mark) {
  if (mark == Decimal::unknown) {
    const std::optional<double> value = read_value(cell, Decimal::point);
    return value ? value : read_value(cell, Decimal::comma);
  }
  std::string text = without_uncertainty(narrowed(cell));
  if (text.starts_with('\'')) text.erase(0, 1);
  for (const std::string_view sign : {"$", "€", "£", "¥", "%"}) {
    const size_t at = text.find(sign);
    if (at != std::string::npos && (at + sign.size() == text.size() || text.find_first_of("0123456789") > at))
      text = trimmed(text.erase(at, sign.size()));
  }
  for (const char* separator : {mark == Decimal::point ? "," : ".", " ", "\u00a0", "\u202f", "'", "\u2019"}) {
    if (!ungroup(text, separator)) return std::nullopt;
  }
  return text.empty() || !(is_digit(text.back()) || text.back() == '.') ? std::nullopt : read_number(text, {});
}

Decimal find_decimal_mark(const Sheet& sheet, const std::vector<size_t>& columns) {
  std::string ambiguous;
  std::map<size_t, const Record*> first_points;
  for (const Record& row : sheet.rows) {
    for (const size_t column : columns) {
      const std::string_view cell = split_unit(row.cell(column)).first;
      if (cell.find_first_of(".,") == std::string_view::npos) continue;
      const bool with_point = read_value(cell, Decimal::point).has_value();
      if (with_point != read_value(cell, Decimal::comma).has_value())
        return with_point ? Decimal::point : Decimal::comma;
      if (!with_point) continue;
      if (cell.find(',') == std::string_view::npos) {
        first_points.try_emplace(column, &row);
      } else if (ambiguous.empty()) {
        ambiguous = concat(row.line, ": the comma of '", cell, "'");
      }
    }
  }
  for (const auto& [column, row] : first_points) {
    if (ambiguous.empty() && point_may_group(sheet, column))
      ambiguous = concat(row->line, ": the point of '", row->cell(column), "'");
  }
  require(ambiguous.empty(), sheet.name, ":", ambiguous,
          " could mark decimals or thousands, and no row settles it; set data.decimal to comma or point, "
          "whichever marks decimals");
  return Decimal::point;
}

}  // namespace keel::table
