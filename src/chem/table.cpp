#include "chem/table.hpp"

#include <set>
#include <variant>

#include "chem/element_columns.hpp"
#include "chem/notation.hpp"
#include "chem/shorthand.hpp"
#include "chem/value_columns.hpp"
#include "core/characters.hpp"
#include "core/error.hpp"
#include "core/log.hpp"
#include "data/table/cells.hpp"
#include "data/table/columns.hpp"

namespace keel::chem {
namespace {

using table::Record;
using table::Sheet;

struct Columns {
  size_t formula = 0;  // Unless there are `elements`.
  std::optional<ElementColumns> elements;
  std::vector<ValueColumn> targets;
  std::vector<ValueColumn> conditions;
  std::optional<size_t> split;
  std::optional<size_t> fold;
};

/// In a list without a header, "Nb3Sn 18" and "MgB2,39" could be a formula with its Tc, or one formula.
void refuse_trailing_numbers(const Sheet& sheet, const table::Schema& schema) {
  for (const Record& row : sheet.rows) {
    const std::string_view cell = row.cells[0];
    const size_t gap = cell.find_first_of(" \t;,");
    if (gap == std::string_view::npos || !table::read_number(trimmed(cell.substr(gap + 1)), schema.target.unit) ||
        !schema.key.accepts(cell.substr(0, gap)))
      continue;
    throw InputError(sheet.name, ":", row.line, ": in '", cell,
                     "' the last number may be an amount or a Tc; add a header line, 'formula' or 'formula,tc', and "
                     "separate columns by commas, semicolons or tabs");
  }
}

void log_choices(const Sheet& sheet, const Columns& columns, const TableOptions& options) {
  Strings choices{columns.elements ? columns.elements->description()
                                   : "formulas from " + column_label(sheet, columns.formula)};
  for (const ValueColumn& column : columns.targets) {
    if (!column.words.empty() && column.target.word != column.words[0]) continue;
    const char* what = column.tc                 ? "Tc"
                       : !column.words.empty()   ? "categories"
                       : column.target.is_yes_no ? "yes or no"
                                                 : "numbers";
    if (column.index) choices.push_back(concat(what, " from ", column_label(sheet, *column.index)));
    if (!column.index && !options.is_query) choices.push_back("no " + column.target.title());
  }
  for (const ValueColumn& column : columns.conditions) {
    if (column.words.empty() || column.target.word == column.words[0])
      choices.push_back("a condition from " + column_label(sheet, *column.index));
  }
  if (columns.split) choices.push_back("split from " + column_label(sheet, *columns.split));
  if (columns.fold) choices.push_back("folds from " + column_label(sheet, *columns.fold));
  if (!columns.split && !columns.fold && !options.is_query) choices.emplace_back("split by element set");
  log::info(sheet.name, ": ", join(choices, ", "));
}

Columns choose_columns(const Sheet& sheet, const table::Schema& schema, const TableOptions& options) {
  Columns columns;
  const std::vector<size_t> targets =
      named_columns(sheet, "data.targets", options.is_query ? Strings() : options.targets);
  const std::vector<size_t> conditions = named_columns(sheet, "data.conditions", options.conditions);
  std::vector<size_t> taken = targets;
  taken.insert(taken.end(), conditions.begin(), conditions.end());
  columns.elements = ElementColumns::find(sheet, options, taken);
  columns.formula = columns.elements ? columns.elements->columns()[0] : find_key_column(sheet, schema);
  for (const size_t column : columns.elements ? columns.elements->columns() : std::vector{columns.formula})
    taken.push_back(column);
  require(std::set(taken.begin(), taken.end()).size() == taken.size(), sheet.name,
          ": data.targets and data.conditions name a column twice, or that of the formulas");

  if (!options.is_query) {
    columns.split = find_named_column(sheet, "split");
    if (const std::optional<size_t> fold = find_named_column(sheet, "fold")) {
      taken.push_back(*fold);
      if (!options.hold_out.test_fold.empty()) columns.fold = fold;
    }
    if (!options.hold_out.test_fold.empty()) columns.split.reset();
  }
  columns.targets = target_columns(sheet, options, columns.formula, targets, taken);
  columns.conditions = property_columns(sheet, options, conditions, options.conditions);
  log_choices(sheet, columns, options);
  for (const ValueColumn& column : columns.targets) taken.push_back(column.index.value_or(columns.formula));
  if (!options.is_query) mention_unused_conditions(sheet, taken);
  return columns;
}

std::optional<Split> read_split(std::string_view cell) {
  const std::string word = lower_case(narrowed(cell));
  if (word == "train" || word == "training") return Split::train;
  if (word == "val" || word == "valid" || word == "validation" || word == "dev") return Split::val;
  if (word == "test" || word == "testing") return Split::test;
  return std::nullopt;
}

ParseOptions parse_options_for(const Sheet& sheet, size_t column, const TableOptions& options) {
  std::vector<std::string_view> formulas;
  formulas.reserve(sheet.rows.size());
  for (const Record& row : sheet.rows) formulas.push_back(row.cell(column));
  const bool matters = std::ranges::any_of(formulas, [](std::string_view formula) { return formula.ends_with("OY"); });
  const bool sorted = matters && has_sorted_symbols(formulas);
  if (sorted)
    log::info(sheet.name, ": symbols are sorted and amounts of 1 omitted, so a final 'OY' is oxygen and yttrium");
  return {options.unknown_amounts, sorted};
}

ParsedFormula read_formula_cell(std::string_view text, const ParseOptions& options) {
  if (text == "NaN") return {{}, "ambiguous", "this may be a missing value; for sodium and nitrogen, write Na1N1"};
  if (text != "Na" && table::is_missing(text)) return {{}, "empty", "there is no formula"};
  return parse_written_formula(text, options);
}

std::variant<Row, LeftOut> read_row(const Record& record, const Columns& columns, const ParseOptions& parse_options,
                                    const TableOptions& options) {
  ParsedFormula parsed = columns.elements ? columns.elements->read(record)
                                          : read_formula_cell(record.cell(columns.formula), parse_options);
  const std::string text =
      columns.elements ? to_string(parsed.formula.value_or(Formula())) : std::string(record.cell(columns.formula));
  const auto leave_out = [&](const std::string& reason, const std::string& message) {
    return LeftOut{record.line, text, reason, message};
  };
  if (!parsed.formula) return leave_out(parsed.reason, parsed.message);
  if (const auto problem = exceeded_limit(*parsed.formula, options))
    return leave_out(problem->reason, problem->message);
  Row row{.formula = std::move(*parsed.formula), .text = text, .line = record.line};

  for (const ValueColumn& column : columns.targets) {
    const std::optional<double> value = column.read(record);
    if (!value) return leave_out(column.tc ? "bad_tc" : "bad_value", column.problem(record));
    row.values.push_back(*value);
  }
  for (const ValueColumn& column : columns.conditions) {
    const std::optional<double> value = column.read(record);
    const bool allows_gap = !options.is_query || options.allows_gap.at(row.conditions.size());
    if (!value || (std::isnan(*value) && !allows_gap)) return leave_out("bad_condition", column.problem(record));
    row.conditions.push_back(*value);
  }

  if (options.is_query) return row;
  if (columns.fold) {
    row.fold = record.cell(*columns.fold);
    if (row.fold.ends_with(".0")) row.fold.resize(row.fold.size() - 2);
    if (table::is_missing(row.fold)) return leave_out("bad_split", "the row has no fold");
  }
  const std::optional<Split> split =
      columns.split ? read_split(record.cell(*columns.split)) : split_by_element_set(row.formula);
  if (!split)
    return leave_out("bad_split", concat("expected train, val or test, found '", record.cell(*columns.split), "'"));
  row.split = *split;
  return row;
}

void add_row(Table& table, std::variant<Row, LeftOut> outcome, int64_t place, const Columns& columns,
             const TableOptions& options) {
  std::visit([&](auto& either) { either.place = place; }, outcome);
  if (Row* row = std::get_if<Row>(&outcome)) {
    if (columns.targets[0].zero_is_gap && row->value() == 0.0) {
      row->values[0] = NAN;
      ++table.unreported;
    }
    table.rows.push_back(std::move(*row));
    return;
  }
  table.left_out.push_back(std::get<LeftOut>(std::move(outcome)));
  if (options.strict)
    throw InputError(describe(table, table.left_out[0]), " (without --strict or data.strict, such a row is left out)");
}

}  // namespace

std::string describe(const Table& table, const LeftOut& row) {
  const std::string text = row.text.size() > kMaxFormulaBytes ? "" : concat("'", row.text, "': ");
  return concat(table.source, ":", row.line, ": ", text, row.message);
}

Strings find_categories(const fs::path& path, const TableOptions& options) {
  Strings found;
  if (options.targets.empty() && options.conditions.empty()) return found;
  const Sheet sheet = read_sheet(path, formula_schema(options), options.encoding);
  for (const auto& [key, names] :
       {std::pair{"data.targets", options.targets}, {"data.conditions", options.conditions}}) {
    const std::vector<size_t> columns = named_columns(sheet, key, names);
    for (size_t i = 0; i < names.size(); ++i) {
      if (!options.words_of(names[i]).empty()) continue;
      for (const std::string& word : words_in(sheet, columns[i])) found.push_back(concat(names[i], "=", word));
    }
  }
  return found;
}

Table read_table(const fs::path& path, const TableOptions& options) try {
  const table::Schema schema = formula_schema(options);
  const Sheet sheet = read_sheet(path, schema, options.encoding);
  if (!sheet.header && sheet.delimiter == table::kNoDelimiter) refuse_trailing_numbers(sheet, schema);
  const Columns columns = choose_columns(sheet, schema, options);
  ParseOptions parse_options = parse_options_for(sheet, columns.formula, options);

  Table table{.source = sheet.name, .targets = {}, .has_own_split = columns.split.has_value()};
  for (const ValueColumn& column : columns.targets) table.targets.push_back(column.target);
  for (const ValueColumn& column : columns.conditions) table.conditions.push_back(column.target.name);
  const int64_t copies = options.scan ? std::ssize(options.scan->values) : 1;
  require(!options.scan || copies * (sheet.rows.back().place - sheet.rows[0].place + 1) <= table::kMaxRows,
          "--scan would give more than ", with_commas(table::kMaxRows), " lines; take larger steps, or fewer formulas");
  const auto other_cells = [&](const Record& record) {
    Strings cells = record.cells;
    cells.resize(sheet.width);
    if (!columns.elements) cells.erase(cells.begin() + static_cast<int64_t>(columns.formula));
    return cells;
  };
  if (options.is_query && sheet.header) table.header = other_cells(*sheet.header);
  for (const Record& record : sheet.rows) {
    for (int64_t copy = 0; copy < copies; ++copy) {
      if (!table.header.empty()) table.cells[record.place * copies + copy] = other_cells(record);
      if (options.scan) parse_options.variables[options.scan->variable] = options.scan->values[copy];
      add_row(table, read_row(record, columns, parse_options, options), record.place * copies + copy, columns, options);
    }
  }
  if (table.rows.empty()) throw InputError(describe(table, table.left_out[0]), "; no row of the file can be used");
  if (options.duplicates != Duplicates::keep) merge_duplicates(table, options.duplicates);
  return table;
} catch (const std::bad_alloc&) {
  throw table::too_large_for_memory(path);
}

}  // namespace keel::chem
