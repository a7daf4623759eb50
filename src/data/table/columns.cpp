#include "data/table/columns.hpp"

#include <algorithm>

#include "core/characters.hpp"
#include "core/error.hpp"
#include "core/log.hpp"
#include "data/table/cells.hpp"

namespace keel::table {
namespace {

/// A column's content is judged by about this many rows, spread over the file.
constexpr size_t kSampledRows = 200;

using ColumnList = std::vector<size_t>;

std::string top_of(const Sheet& sheet) {
  return concat(sheet.name, ":", sheet.header ? sheet.header->line : sheet.rows[0].line);
}

template <typename Test>
ColumnList columns_where(const Sheet& sheet, const Test& test) {
  ColumnList columns;
  for (size_t column = 0; column < sheet.width; ++column) {
    if (test(column)) columns.push_back(column);
  }
  return columns;
}

/// Whether at least half of the column's values pass `test`.
template <typename Test>
bool holds_mostly(const Sheet& sheet, size_t column, const Test& test) {
  size_t values = 0;
  size_t passed = 0;
  for (size_t i = 0; i < sheet.rows.size(); i += sheet.rows.size() / kSampledRows + 1) {
    const std::string_view cell = sheet.rows[i].cell(column);
    const bool passes = static_cast<bool>(test(cell));
    passed += passes ? 1 : 0;
    values += passes || !is_missing(cell) ? 1 : 0;
  }
  return passed > 0 && 2 * passed >= values;
}

/// Those of `columns` whose names have the best rank.
ColumnList best_named(const Sheet& sheet, const ColumnList& columns, NameRank rank_of) {
  ColumnList best;
  std::optional<int> best_rank;
  for (const size_t column : columns) {
    const std::optional<int> rank = rank_of(column_name(sheet, column));
    if (!rank || (best_rank && *rank > *best_rank)) continue;
    if (rank != best_rank) best.clear();
    best_rank = rank;
    best.push_back(column);
  }
  return best;
}

std::optional<size_t> only_one(const Sheet& sheet, const ColumnList& columns, std::string_view what,
                               std::string_view remedy) {
  require(columns.size() <= 1, top_of(sheet), ": several columns could hold ", what, " (",
          column_labels(sheet, columns), "); ", remedy);
  return columns.empty() ? std::nullopt : std::optional(columns[0]);
}

ColumnList all_columns(const Sheet& sheet) {
  return columns_where(sheet, [](size_t) { return true; });
}

std::string setting_of(const ColumnSpec& spec) { return concat(spec.key, " (", spec.flag, ")"); }

/// Whether the column numbers the rows: whole numbers that rise by one or, before the key column, merely rise.
bool is_index(const Sheet& sheet, size_t column, size_t key_column) {
  std::optional<double> last;
  for (const Record& row : sheet.rows) {
    const std::string_view cell = row.cell(column);
    const std::optional<double> number = std::ranges::all_of(cell, is_digit) ? read_number(cell, {}) : std::nullopt;
    if (!number || (last && (column < key_column ? *number <= *last : *number != *last + 1))) return false;
    last = number;
  }
  return column < key_column || sheet.rows.size() > 2;
}

std::optional<size_t> guess_target_column(const Sheet& sheet, const Schema& schema, size_t key_column) {
  const Target& target = schema.target;
  const std::string remedy = concat("choose one with ", setting_of(target), ", or set it to none");
  const ColumnList others = columns_where(sheet, [&](size_t column) { return column != key_column; });
  if (const ColumnList named = best_named(sheet, others, target.name_rank); !named.empty())
    return only_one(sheet, named, target.name, remedy);

  const ColumnList numeric = columns_where(sheet, [&](size_t column) {
    return column != key_column &&
           holds_mostly(sheet, column, [&](std::string_view cell) { return read_number(cell, target.unit); }) &&
           !is_index(sheet, column, key_column);
  });
  // A header that calls the key by a usual name would do so for the target; its numbers may be years or pressures.
  const bool is_usual_header = schema.key.name_rank(column_name(sheet, key_column)).has_value();
  for (const size_t column : numeric) {
    const std::string_view name = column_name(sheet, column);
    const bool is_doubtful =
        is_among(name_key(name), {target.quantity, target.quantity + lower_case(target.unit.symbol)}) ||
        (!is_usual_header && numeric.size() == 1 && !name.empty() && !target.may_be_named(name));
    require(!is_doubtful, top_of(sheet), ": ", column_label(sheet, column), " may or may not hold ", target.name, "; ",
            remedy);
  }
  if (!is_usual_header) return only_one(sheet, numeric, target.name, remedy);
  if (!numeric.empty()) {
    log::warning(top_of(sheet), ": no column is named like ", target.name, "; if it is among ",
                 column_labels(sheet, numeric), ", set ", setting_of(target));
  }
  return std::nullopt;
}

double scale_of(const Sheet& sheet, size_t column, const Unit& unit) {
  std::string name = lower_case(concat(column_name(sheet, column), " ", sheet.units ? sheet.units->cell(column) : ""));
  for (const std::string& other : unit.unsupported) {
    require(name.find(other) == std::string::npos, top_of(sheet), ": ", column_label(sheet, column), " is not in ",
            unit.name, "; convert it");
  }
  name.resize(name.find_last_not_of(")] ") + 1);
  return name.ends_with("m" + lower_case(unit.symbol)) ? 1e-3 : 1;
}

}  // namespace

std::string_view column_name(const Sheet& sheet, size_t column) {
  return sheet.header ? sheet.header->cell(column) : "";
}

std::string column_label(const Sheet& sheet, size_t column) {
  const std::string_view name = column_name(sheet, column);
  return name.empty() ? concat("column ", column + 1) : concat("column ", column + 1, " '", name, "'");
}

std::string column_labels(const Sheet& sheet, const ColumnList& columns) {
  std::vector<std::string> labels;
  for (const size_t column : columns) labels.push_back(column_label(sheet, column));
  return join(labels, ", ");
}

size_t chosen_column(const Sheet& sheet, const ColumnSpec& spec) {
  const std::string& chosen = spec.chosen;
  ColumnList found = columns_where(sheet, [&](size_t column) { return column_name(sheet, column) == chosen; });
  if (found.empty()) {
    found = columns_where(
        sheet, [&](size_t column) { return lower_case(column_name(sheet, column)) == lower_case(trimmed(chosen)); });
  }
  if (found.empty()) {
    found = columns_where(
        sheet, [&](size_t column) { return bare_name(column_name(sheet, column)) == lower_case(trimmed(chosen)); });
  }
  if (found.empty()) found = columns_where(sheet, [&](size_t column) { return std::to_string(column + 1) == chosen; });
  require(!found.empty(), top_of(sheet), ": ", spec.key, " is '", chosen, "', but the file has only ",
          column_labels(sheet, all_columns(sheet)));
  return *only_one(sheet, found, concat("'", chosen, "'"), concat("set ", spec.key, " to a column's number"));
}

bool holds_keys(const Sheet& sheet, const KeyColumn& key, size_t column) {
  // "NaN" is a formula too.
  return holds_mostly(sheet, column,
                      [&](std::string_view cell) { return !is_missing(cell) && key.is_unmistakable(cell); });
}

size_t find_key_column(const Sheet& sheet, const Schema& schema) {
  const KeyColumn& key = schema.key;
  if (!key.chosen.empty()) return chosen_column(sheet, key);
  if (sheet.width == 1 && !schema.target.name_rank(column_name(sheet, 0))) return 0;
  const ColumnList fitting = columns_where(sheet, [&](size_t column) {
    return key.name_rank(column_name(sheet, column)) == 0 || holds_mostly(sheet, column, key.accepts);
  });
  const ColumnList unmistakable = columns_where(sheet, [&](size_t column) { return holds_keys(sheet, key, column); });
  ColumnList found = best_named(sheet, fitting, key.name_rank);
  if (found.empty() || (key.name_rank(column_name(sheet, found[0])) >= kVagueRank && !unmistakable.empty())) {
    found = best_named(sheet, unmistakable, key.name_rank);
    if (found.empty()) found = unmistakable.empty() ? fitting : unmistakable;
  }
  if (found.empty()) found = best_named(sheet, all_columns(sheet), key.name_rank);
  require(!found.empty(), top_of(sheet), ": found no ", key.name, "s in ", column_labels(sheet, all_columns(sheet)),
          "; set ", setting_of(key));
  return *only_one(sheet, found, concat("the ", key.name, "s"), "choose one with " + setting_of(key));
}

std::optional<TargetColumn> find_target_column(const Sheet& sheet, const Schema& schema, size_t key_column) {
  const Target& target = schema.target;
  if (target.chosen == "none") return std::nullopt;
  const std::optional<size_t> column =
      target.chosen.empty() ? guess_target_column(sheet, schema, key_column) : chosen_column(sheet, target);
  if (!column) return std::nullopt;
  require(column != key_column, top_of(sheet), ": ", target.key, " names the ", schema.key.name, "s' ",
          column_label(sheet, key_column));
  return TargetColumn{*column, scale_of(sheet, *column, target.unit)};
}

std::optional<size_t> find_named_column(const Sheet& sheet, const std::string& name) {
  const auto has_name = [&](size_t column) { return name_key(column_name(sheet, column)) == name; };
  return only_one(sheet, columns_where(sheet, has_name), "the " + name, "remove all but one");
}

}  // namespace keel::table
