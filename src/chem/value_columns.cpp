#include "chem/value_columns.hpp"

#include <set>

#include "core/characters.hpp"
#include "core/error.hpp"
#include "core/log.hpp"
#include "data/table/cells.hpp"
#include "data/table/columns.hpp"

namespace keel::chem {
namespace {

/// Means and deviations are kept in fp32.
constexpr double kLargestProperty = 1e30;
constexpr double kNegligibleShare = 0.01;  // Of the median.
constexpr size_t kMostWords = 32;

std::optional<double> read_yes_no(std::string_view cell) {
  const std::string word = lower_case(cell);
  if (table::is_among(word, {"yes", "y", "true", "t"})) return 1;
  if (table::is_among(word, {"no", "n", "false", "f"})) return 0;
  return std::nullopt;
}

bool is_value(std::string_view cell) {
  return read_yes_no(cell) ||
         read_value(table::split_unit(cell.substr(cell.starts_with('<') ? 1 : 0)).first, table::Decimal::unknown);
}

std::vector<std::string_view> filled_cells(const table::Sheet& sheet, size_t column) {
  std::vector<std::string_view> cells;
  for (const table::Record& row : sheet.rows) {
    if (!table::is_missing(row.cell(column))) cells.push_back(row.cell(column));
  }
  return cells;
}

/// Other than those `taken`.
std::vector<size_t> columns_with_values(const table::Sheet& sheet, const std::vector<size_t>& taken) {
  std::vector<size_t> columns;
  for (size_t column = 0; column < sheet.width; ++column) {
    if (std::ranges::count(taken, column) > 0) continue;
    const std::vector<std::string_view> cells = filled_cells(sheet, column);
    if (2 * std::ranges::count_if(cells, is_value) > std::ssize(cells)) columns.push_back(column);
  }
  return columns;
}

std::optional<size_t> find_unit_column(const table::Sheet& sheet) {
  for (const char* name : {"tcunit", "tcunits", "unit", "units"}) {
    if (const std::optional<size_t> column = find_named_column(sheet, name)) return column;
  }
  return std::nullopt;
}

/// The one in the brackets of the column's name, or else the first that a cell has.
std::string unit_of(std::string_view name, const std::vector<std::string_view>& cells) {
  if (const size_t open = name.find_first_of("(["); open != std::string_view::npos && is_one_of(name.back(), ")]"))
    return std::string(trimmed(name.substr(open + 1, name.size() - open - 2)));
  for (const std::string_view cell : cells) {
    if (const auto [number, unit] = table::split_unit(cell); !unit.empty() && is_value(number))
      return std::string(unit);
  }
  return "";
}

bool looks_like_condition(std::string_view name) {
  const std::string key = table::name_key(name);
  const auto has = [&](const char* word) { return key.find(word) != std::string::npos; };
  return !has("critical") && !has("transition") &&
         (table::is_among(key, {"p", "t", "ph", "pgpa", "tk", "time"}) ||
          std::ranges::any_of(std::array{"pressure", "temp", "field", "frequency", "wavelength", "thickness", "strain",
                                         "humidity", "anneal", "sinter", "grainsize"},
                              has));
}

/// The column named "target", or else the only one with values besides those that are `taken`.
size_t guess_property_column(const table::Sheet& sheet, const std::vector<size_t>& taken) {
  if (const std::optional<size_t> column = find_named_column(sheet, "target")) return *column;
  std::vector<size_t> columns = columns_with_values(sheet, taken);
  std::erase_if(columns, [&](size_t column) {
    const std::string_view name = column_name(sheet, column);
    return (sheet.header && table::is_among(table::name_key(name), {"", "unnamed0", "year"})) ||
           table::is_label_name(name);
  });
  require(!columns.empty(), sheet.name, ": found no column of numbers or of yes and no to predict; name one with ",
          "data.targets (--targets)");
  require(columns.size() == 1, sheet.name, ": name what to predict with data.targets (--targets), from ",
          column_labels(sheet, columns));
  return columns[0];
}

}  // namespace

std::optional<double> ValueColumn::read(const table::Record& record) const {
  const std::string_view cell = index ? record.cell(*index) : "";
  if (table::is_missing(cell)) return NAN;
  if (tc) {
    const bool takes_unit = unit_column && table::split_unit(cell).second.empty();
    const std::optional<double> kelvin =
        read_number(takes_unit ? concat(cell, ' ', record.cell(*unit_column)) : std::string(cell), tc->unit, scale);
    return kelvin && *kelvin >= tc->low && *kelvin < tc->high ? kelvin : std::nullopt;
  }
  if (!words.empty()) {
    const bool is_known = std::ranges::count(words, lower_case(cell), lower_case) > 0;
    return is_known ? std::optional(lower_case(cell) == lower_case(target.word) ? 1.0 : 0.0) : std::nullopt;
  }
  if (const std::optional<double> answer = read_yes_no(cell); answer && target.is_yes_no) return answer;
  const bool is_bound = cell.starts_with('<');
  const auto [number, unit] = table::split_unit(trimmed(cell.substr(is_bound ? 1 : 0)));
  const std::optional<double> value = unit.empty() || unit == target.unit ? read_value(number, mark) : std::nullopt;
  if (is_bound) return value > 0.0 && value <= negligible ? std::optional(*value / 2) : std::nullopt;
  const bool fits = value && (target.is_yes_no ? *value == 0 || *value == 1 : std::abs(*value) <= kLargestProperty);
  return fits ? value : std::nullopt;
}

std::string ValueColumn::problem(const table::Record& record) const {
  const std::string_view cell = record.cell(*index);
  if (tc) {
    return concat("expected a Tc from ", tc->low, " to below ", tc->high, " K, found '", cell,
                  unit_column ? concat(' ', record.cell(*unit_column)) : "", "'",
                  cell.find(',') != std::string_view::npos ? "; in mK, a comma before three digits is ambiguous" : "");
  }
  if (!words.empty())
    return concat("expected one of ", join(words, ", "), " for '", target.column(), "', found '", cell, "'");
  return concat("expected ", target.is_yes_no ? "yes or no" : "a number", target.unit.empty() ? "" : " in ",
                target.unit, " for '", target.name, "', found '", cell, "'");
}

std::vector<ValueColumn> target_columns(const table::Sheet& sheet, const TableOptions& options, size_t key_column,
                                        const std::vector<size_t>& named, const std::vector<size_t>& taken) {
  if (!options.finds_tc)
    return property_columns(sheet, options, named.empty() ? std::vector{guess_property_column(sheet, taken)} : named,
                            options.targets);
  const table::Schema schema = formula_schema(options);
  const std::optional<table::TargetColumn> found = find_target_column(sheet, schema, key_column);
  if (!found) return {{.target = tc_target()}};
  return {{found->index,
           tc_target(),
           {},
           {},
           0,
           options.zero_tc == ZeroTc::missing,
           schema.target,
           found->scale,
           find_unit_column(sheet)}};
}

std::vector<size_t> named_columns(const table::Sheet& sheet, const std::string& key, const Strings& names) {
  std::vector<size_t> columns;
  for (const std::string& name : names) columns.push_back(chosen_column(sheet, {.key = key, .chosen = name}));
  return columns;
}

std::vector<ValueColumn> property_columns(const table::Sheet& sheet, const TableOptions& options,
                                          const std::vector<size_t>& columns, const Strings& names) {
  if (const std::optional<size_t> unit_column = columns.empty() ? std::nullopt : find_unit_column(sheet)) {
    const std::vector<std::string_view> cells = filled_cells(sheet, *unit_column);
    require(std::set(cells.begin(), cells.end()).size() <= 1, sheet.name, ": ", column_label(sheet, *unit_column),
            " names several units; convert the values to one");
  }
  const table::Decimal mark =
      options.decimal == table::Decimal::unknown ? find_decimal_mark(sheet, columns) : options.decimal;
  std::vector<ValueColumn> found;
  for (size_t i = 0; i < columns.size(); ++i) {
    const size_t column = columns[i];
    const std::string_view name = column_name(sheet, column);
    const std::vector<std::string_view> cells = filled_cells(sheet, column);
    Target target{name.empty() ? concat("column", column + 1) : std::string(name), unit_of(name, cells), true, 0};
    if (const Strings words = i < names.size() ? options.words_of(names[i]) : Strings(); !words.empty()) {
      for (const std::string& word : words)
        found.push_back({column, {concat(target.name, "=", word), "", true, 0, word}, mark, words});
      continue;
    }
    std::vector<double> sizes;
    for (const std::string_view cell : cells) {
      const double value = read_value(table::split_unit(cell).first, mark).value_or(0);
      if (value != 0 && value != 1) target.is_yes_no = false;
      if (value < 0) target.low = -HUGE_VAL;
      if (value > 0) sizes.push_back(value);
    }
    std::ranges::sort(sizes);
    const bool takes_bounds = !target.is_yes_no && target.low == 0 && !sizes.empty();
    found.push_back(
        {column, std::move(target), mark, {}, takes_bounds ? kNegligibleShare * sizes[sizes.size() / 2] : 0});
  }
  return found;
}

Strings words_in(const table::Sheet& sheet, size_t column) {
  const std::vector<std::string_view> cells = filled_cells(sheet, column);
  if (2 * std::ranges::count_if(cells, is_value) >= std::ssize(cells)) return {};
  std::map<std::string, std::string_view> spellings;
  for (const std::string_view cell : cells) spellings.try_emplace(lower_case(cell), cell);
  require(spellings.size() <= kMostWords, sheet.name, ": ", column_label(sheet, column), " has mostly words such as '",
          cells[0], "', and ", spellings.size(), " different ones; the limit for categories is ", kMostWords);
  Strings words;
  for (const auto& [key, spelling] : spellings) words.emplace_back(spelling);
  return words;
}

void mention_unused_conditions(const table::Sheet& sheet, const std::vector<size_t>& taken) {
  std::vector<size_t> skipped = taken;
  for (size_t column = 0; column < sheet.width; ++column) {
    if (!looks_like_condition(column_name(sheet, column))) skipped.push_back(column);
  }
  if (const std::vector<size_t> unused = columns_with_values(sheet, skipped); !unused.empty()) {
    log::warning(sheet.name, ": ", column_labels(sheet, unused),
                 " may be a condition of the measurement, and is not used",
                 "; a property model takes it as an input if you add it to data.conditions (--conditions)");
  }
}

}  // namespace keel::chem
