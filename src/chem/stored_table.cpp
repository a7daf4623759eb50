#include "chem/stored_table.hpp"

#include "core/json.hpp"
#include "core/sha256.hpp"

namespace keel::chem {
namespace {

constexpr Format kTableFormat{"keel-table", 3};

std::vector<double> numbers_of(const Row& row) {
  std::vector<double> numbers = row.as_read.empty() ? row.values : row.as_read;
  numbers.insert(numbers.end(), row.conditions.begin(), row.conditions.end());
  return numbers;
}

double number_or(const Json& json, double if_null) { return json.is_null() ? if_null : json.get<double>(); }

/// [line, formula, numbers, part], and then the amounts if their digits round them, as they do 1/3. NaN becomes null.
Json stored_row(const Row& row) {
  Json fields = {row.line, to_string(row.formula), numbers_of(row), split_name(row.split)};
  if (std::ranges::any_of(row.formula, [](const Term& term) { return std::stod(term.digits) != term.amount; })) {
    Json& amounts = fields.emplace_back(Json::array());
    for (const Term& term : row.formula) amounts.push_back(term.amount);
  }
  return fields;
}

Row restored_row(const Json& fields, const Table& table) {
  Row row{.text = fields.at(1), .line = fields.at(0)};
  const auto check = [&](bool holds) {
    if (!holds) throw InputError(table.source, " is damaged, in the row of line ", row.line);
  };
  std::optional<Formula> formula = parse_formula(row.text, {.is_stored = true}).formula;
  check(formula.has_value());
  row.formula = std::move(*formula);
  for (size_t i = 0; fields.size() > 4 && i < row.formula.size(); ++i) {
    const double exact = fields.at(4).at(i);
    check((exact > 0) == (row.formula[i].amount > 0) && exact >= 0 && exact <= kMaxAmount);
    row.formula[i].amount = exact;
  }
  const Json& numbers = fields.at(2);
  const size_t targets = table.targets.size();
  for (size_t i = 0; i < targets; ++i) row.values.push_back(number_or(numbers.at(i), NAN));
  for (size_t i = 0; i < table.conditions.size(); ++i)
    row.conditions.push_back(number_or(numbers.at(targets + i), NAN));
  const std::string part = fields.at(3);
  row.split = part == "val" ? Split::val : part == "test" ? Split::test : Split::train;
  check(part == split_name(row.split));
  return row;
}

}  // namespace

std::string table_fingerprint(const Table& table) {
  std::string content;
  for (const Row& row : table.rows) {
    content += to_string(row.formula) + ",";
    for (const double number : numbers_of(row)) content += (std::isnan(number) ? "" : shortest(number)) + ",";
    content += concat(split_name(row.split), "\n");
  }
  return sha256_hex(content);
}

void write_stored_table(const fs::path& file, const Table& table) {
  Json json = kTableFormat.header();
  for (const auto& [name, unit, is_yes_no, low, word] : table.targets)
    json["targets"].push_back({{"name", name}, {"unit", unit}, {"yes_no", is_yes_no}, {"low", low}, {"word", word}});
  json["conditions"] = table.conditions;
  json["learns_val"] = table.learns_val;
  Json& rows = json["rows"];
  for (const Row& row : table.rows) rows.push_back(stored_row(row));
  write_file(file, json_text(json, -1) + "\n");
}

Table read_stored_table(const fs::path& file) {
  Table table{.source = file.string(), .targets = {}, .has_own_split = true};
  const Json json = kTableFormat.parse(read_file(file), table.source);
  reading_fields(table.source, [&] {
    for (const Json& one : json.at("targets"))
      table.targets.push_back({one.at("name"), one.at("unit"), one.at("yes_no"), number_or(one.at("low"), -HUGE_VAL),
                               one.value("word", "")});
    table.learns_val = json.value("learns_val", false);
    table.conditions = json.at("conditions");
    for (const Json& fields : json.at("rows")) table.rows.push_back(restored_row(fields, table));
  });
  require(!table.rows.empty() && !table.targets.empty(), table.source, " is damaged: it has no rows or no targets");
  return table;
}

}  // namespace keel::chem
