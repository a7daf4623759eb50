#include "chem/queries.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <iomanip>
#include <utility>

#include "chem/magpie.hpp"
#include "core/error.hpp"
#include "core/log.hpp"
#include "core/strings.hpp"
#include "core/terminal.hpp"
#include "data/table/cells.hpp"
#include "data/table/csv.hpp"

namespace keel::chem {

bool is_query_setting(const std::string& setting) {
  return std::ranges::any_of(
      std::array{"data.formula_column=", "data.tc_column=", "data.strict=", "data.unknown_amounts=", "data.encoding=",
                 "data.amounts=", "data.balance=", "data.decimal="},
      [&](const char* key) { return setting.starts_with(key); });
}

Table read_queries(const fs::path& file, std::vector<std::string> settings, const TableOptions& of_run) {
  std::erase_if(settings, std::not_fn(is_query_setting));
  Strings of_amounts{concat("data.balance=", std::quoted(of_run.balance))};
  if (of_run.unknown_amounts == UnknownAmounts::nominal) of_amounts.emplace_back("data.unknown_amounts=nominal");
  if (of_run.amounts == Amounts::weight) of_amounts.emplace_back("data.amounts=weight");
  if (of_run.amounts == Amounts::atomic) of_amounts.emplace_back("data.amounts=atomic");
  if (of_run.amounts == Amounts::atomic_unless_named) of_amounts.emplace_back("data.amounts=auto");
  Config config = Config::parse("data: {tc_column: none}", "the command line", of_amounts + settings);
  TableOptions options = TableOptions::read(config);
  require(of_run.finds_tc || options.tc_column == "none", "--tc-column is for a formula VAE");
  options.zero_tc = ZeroTc::measured;
  options.max_elements = of_run.max_elements;
  options.max_tokens = of_run.max_tokens;
  options.max_digits = of_run.max_digits;
  options.conditions = of_run.conditions;
  options.categories = of_run.categories;
  options.allows_gap = of_run.allows_gap;
  options.scan = of_run.scan;
  options.is_query = true;
  Table table = read_table(file, options);
  for (const LeftOut& row : table.left_out) log::warning(describe(table, row));
  log::info(table.source, ": ", with_commas(std::ssize(table.rows)), " rows read",
            table.left_out.empty() ? "" : concat("; ", summarize_left_out(table), ". Their cells stay empty"));
  return table;
}

std::string copied_cell(const std::string& cell) {
  double number = 0;
  const char* end = cell.data() + cell.size();
  const bool is_number = std::from_chars(cell.data(), end, number).ptr == end && std::isfinite(number);
  return is_number ? cell : table::csv_field(cell);
}

void write_answers(std::ostream& out, const Table& table, const Strings& columns, const AppendCells& append,
                   const std::optional<Scan>& scan, bool copies_ids) {
  constexpr size_t kBytesAtOnce = 1 << 16;
  const TerminalEscaper escaper(out);
  std::string text = scan ? concat("formula,", scan->variable) : "formula";
  for (const std::string& column : columns) text += "," + table::csv_field(column);
  std::vector<size_t> labels;
  for (size_t column = 0; column < table.header.size(); ++column) {
    if (copies_ids && table::is_label_name(table.header[column])) labels.push_back(column);
  }
  const auto end_line = [&](const Strings* cells) {
    for (const size_t column : labels) text += "," + (cells != nullptr ? copied_cell(cells->at(column)) : "");
    text += '\n';
  };
  end_line(&table.header);
  const auto begin_line = [&](const std::string& formula, int64_t place) {
    text += table::csv_field(formula);
    if (scan) text += "," + amount_digits(scan->values[place % scan->values.size()]);
  };
  size_t next = 0;
  auto gap = table.left_out.begin();
  const int64_t first = std::min(table.rows.at(0).place, gap == table.left_out.end() ? INT64_MAX : gap->place);
  for (int64_t place = first; next < table.rows.size() || gap != table.left_out.end(); ++place) {
    if (next < table.rows.size() && table.rows[next].place == place) {
      begin_line(table.rows[next].text, place);
      append(text, next++);
    } else {
      const LeftOut row = gap != table.left_out.end() && gap->place == place ? *gap++ : LeftOut{.reason = "empty"};
      begin_line(row.text, place);
      for (const std::string& column : columns) text += column == kLeftOutColumn ? "," + row.reason : ",";
    }
    end_line(table.cells.contains(place) ? &table.cells.at(place) : nullptr);
    if (text.size() >= kBytesAtOnce) out << std::exchange(text, {});
  }
  out << text;
}

template <typename Number>
void append_numbers(std::string& line, std::span<const Number> numbers) {
  std::array<char, 32> text{','};
  char* const first = text.data() + 1;
  char* const last = text.data() + text.size();
  for (const Number number : numbers) {
    // Half of all features are whole numbers, and those are printed several times faster as integers.
    const bool whole = std::abs(number) < 1e5 && static_cast<Number>(static_cast<int>(number)) == number;
    line.append(
        text.data(),
        (whole ? std::to_chars(first, last, static_cast<int>(number)) : std::to_chars(first, last, number)).ptr);
  }
}
template void append_numbers(std::string&, std::span<const float>);
template void append_numbers(std::string&, std::span<const double>);

void write_features(std::ostream& out, const Table& table) {
  write_answers(out, table, magpie_names(), [&](std::string& line, size_t i) {
    append_numbers<double>(line, magpie_features(table.rows[i].formula));
  });
}

}  // namespace keel::chem
