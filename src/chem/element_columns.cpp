#include "chem/element_columns.hpp"

#include <set>

#include "chem/magpie.hpp"
#include "core/characters.hpp"
#include "core/error.hpp"
#include "core/log.hpp"
#include "data/table/cells.hpp"
#include "data/table/columns.hpp"

namespace keel::chem {
namespace {

/// Later symbols, such as No, are more likely to be words.
constexpr int kLastNamedElement = 98;
/// Percentages that add up to less lack their main element.
constexpr double kLeastTotal = 90;

struct ElementName {
  int element = 0;
  Amounts amounts = Amounts::unknown;
  bool in_percent = false;
};

/// Of a name such as "Cr", "cr" or "Cr (wt.%)". Its element is 0 if the name says anything else.
ElementName read_element_name(std::string_view name) {
  std::string words = narrowed(name);
  ElementName found{.in_percent = words.find('%') != std::string::npos};
  std::ranges::replace_if(words, [](char c) { return is_one_of(c, "()[]_.,%/-"); }, ' ');
  std::istringstream in(words);
  for (std::string word; in >> word;) {
    std::string lower = lower_case(word);
    if (table::is_among(lower, {"wt", "weight", "mass"})) {
      found.amounts = Amounts::weight;
    } else if (table::is_among(lower, {"atomic", "mol", "mole"}) || (lower == "at" && word != name)) {
      found.amounts = Amounts::atomic;
    } else if (table::is_among(lower, {"pct", "percent"})) {
      found.in_percent = true;
    } else if (!table::is_among(lower, {"frac", "fraction"})) {
      if (found.element > 0 || !is_lower(lower[0])) return {};
      lower[0] = static_cast<char>(lower[0] - 'a' + 'A');
      found.element = atomic_number(lower);
      if (found.element == 0 || found.element > kLastNamedElement) return {};
    }
  }
  return found;
}

bool is_balance(std::string_view cell) {
  return table::is_among(table::name_key(cell), {"bal", "balance", "rest", "rem", "remainder"});
}

}  // namespace

bool ElementColumns::is_header(const std::vector<std::string>& cells) {
  return std::ranges::none_of(cells, [](const auto& cell) { return table::read_number(cell, {}).has_value(); }) &&
         std::ranges::count_if(
             cells, [](const auto& cell) { return cell != "Tc" && read_element_name(cell).element > 0; }) >= 2;
}

std::optional<ElementColumns> ElementColumns::find(const table::Sheet& sheet, const TableOptions& options,
                                                   const std::vector<size_t>& taken) {
  if (!sheet.header || !options.formula_column.empty()) return std::nullopt;
  ElementColumns found;
  for (size_t column = 0; column < sheet.width; ++column) {
    const int element = read_element_name(column_name(sheet, column)).element;
    // Tc is technetium only in a table that lists the elements in order.
    const bool is_tc =
        element == atomic_number("Tc") && (found.elements_.empty() || found.elements_.back() != element - 1 ||
                                           read_element_name(column_name(sheet, column + 1)).element != element + 1);
    if (element == 0 || is_tc || std::ranges::count(taken, column) > 0) continue;
    found.columns_.push_back(column);
    found.elements_.push_back(element);
  }
  if (found.columns_.size() < 2) return std::nullopt;
  const table::KeyColumn key = formula_schema(options).key;
  for (size_t column = 0; column < sheet.width; ++column) {
    const bool is_named = key.name_rank(column_name(sheet, column)).value_or(table::kVagueRank) <= 1;
    if (is_named || holds_keys(sheet, key, column)) return std::nullopt;
  }
  require(std::set(found.elements_.begin(), found.elements_.end()).size() == found.elements_.size(), sheet.name,
          ": two of ", column_labels(sheet, found.columns_), " name the same element; rename the one that is none");
  found.mark_ = options.decimal == table::Decimal::unknown ? find_decimal_mark(sheet, found.columns_) : options.decimal;
  found.choose_unit(sheet, options);
  return found;
}

void ElementColumns::choose_unit(const table::Sheet& sheet, const TableOptions& options) {
  std::set<Amounts> named;
  for (const size_t column : columns_) {
    const ElementName name = read_element_name(column_name(sheet, column));
    named.insert(name.amounts);
    in_percent_ |= name.in_percent;
  }
  named.insert(options.amounts);
  named.erase(Amounts::unknown);
  named.erase(Amounts::atomic_unless_named);
  require(named.size() <= 1, sheet.name,
          ": the names of the elements' columns and data.amounts speak of both weights and atoms; convert them to one");
  by_weight_ = named.contains(Amounts::weight);
  balance_ = atomic_number(options.balance);
  if (!named.empty() || are_subscripts(sheet)) return;
  require(options.amounts == Amounts::atomic_unless_named, sheet.name, ":", sheet.header->line,
          ": are the amounts of the elements by weight or by atoms? Set data.amounts to weight or atomic, or name the "
          "columns like '",
          element_symbol(elements_[0]), " (wt%)' or '", element_symbol(elements_[0]),
          " (at%)'. If they are percentages that leave the main element out, name it with data.balance");
  log::warning(sheet.name, ": data.amounts is auto, so the elements' amounts are read as atoms");
}

// An alloy's percentages add up to 100. If they leave its base out, they have decimals, or an element in most rows.
bool ElementColumns::are_subscripts(const table::Sheet& sheet) const {
  if (in_percent_ || balance_ > 0) return false;
  std::vector<size_t> rows_with(columns_.size());
  for (const table::Record& row : sheet.rows) {
    double total = 0;
    for (size_t i = 0; i < columns_.size(); ++i) {
      const std::string_view cell = row.cell(columns_[i]);
      const double amount = read_value(cell, mark_).value_or(0);
      if (is_balance(cell) || amount != std::round(amount)) return false;
      rows_with[i] += amount > 0 ? 1 : 0;
      total += amount;
    }
    if (total >= kLeastTotal) return false;
  }
  return 2 * std::ranges::max(rows_with) <= sheet.rows.size();
}

std::string ElementColumns::description() const {
  Strings symbols;
  for (const int element : elements_) symbols.emplace_back(element_symbol(element));
  return concat("compositions by ", by_weight_ ? "weight" : "atoms", " from the columns of ", join(symbols, " "),
                balance_ > 0 ? concat(", filled up with ", element_symbol(balance_)) : "");
}

ParsedFormula ElementColumns::read(const table::Record& record) const {
  std::vector<std::pair<int, double>> amounts;
  double total = 0;
  int balance = balance_;
  for (size_t i = 0; i < columns_.size(); ++i) {
    const std::string_view cell = record.cell(columns_[i]);
    if (table::is_missing(cell)) continue;
    if (is_balance(cell) && (balance == 0 || balance == elements_[i])) {
      balance = elements_[i];
      continue;
    }
    const std::optional<double> amount = read_value(cell, mark_);
    if (!amount || *amount < 0 || *amount > kMaxAmount)
      return {{}, "malformed", concat("expected an amount of ", element_symbol(elements_[i]), ", found '", cell, "'")};
    if (*amount > 0) amounts.emplace_back(elements_[i], *amount);
    total += *amount;
  }
  if (amounts.empty()) return {{}, "empty", "every amount is 0"};
  if (balance > 0 && total > 100 + 1e-6) return {{}, "malformed", concat("the percentages add up to ", total)};
  if (balance > 0 && total < 100 - 1e-6) amounts.insert(amounts.begin(), {balance, 100 - total});
  if (balance == 0 && in_percent_ && total < kLeastTotal) {
    return {{}, "unknown_amount", concat("the percentages add up to ", total, "; name the rest with data.balance")};
  }

  double atoms = 0;
  for (auto& [element, amount] : amounts) atoms += amount /= by_weight_ ? atomic_weight(element) : 1;
  Formula formula;
  for (const auto& [element, amount] : amounts) {
    const double value = by_weight_ ? 100 * amount / atoms : amount;
    if (value >= kMinAmount) formula.push_back({element, amount_digits(value), value});
  }
  if (formula.empty()) return {{}, "empty", "every amount is 0"};
  return {std::move(formula)};
}

}  // namespace keel::chem
