#include "chem/shorthand.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "chem/charge.hpp"
#include "chem/magpie.hpp"
#include "core/characters.hpp"
#include "core/strings.hpp"
#include "data/table/cells.hpp"

namespace keel::chem {
namespace {

constexpr const char* kDigits = "0123456789";
constexpr const char* kCapitals = "ABCDEFGHIJKLMNOPQRSTUVWXYZ";

bool is_phase(std::string_view name) {
  for (const std::string_view prime : {"'", "'", "′", "″", "’"}) {
    if (name.ends_with(prime)) name.remove_suffix(prime.size());
  }
  const size_t layers = name.find_first_not_of(kDigits);
  const bool is_polytype =
      (layers == 1 || layers == 2) && table::is_among(name.substr(layers), {"H", "Ha", "Hb", "T", "R", "M"});
  const bool is_greek = name.size() == 2 && name >= "α" && name <= "ω";
  return is_polytype || is_greek ||
         table::is_among(name,
                         {"alpha", "beta", "gamma", "delta", "epsilon", "bcc", "fcc", "hcp", "Td", "a", "c", "h"});
}

bool is_nickname(std::string_view text, const Formula& formula) {
  // The initials of an oxide's elements. Few true formulas have four one-letter symbols and no amount.
  const std::string_view initials = text.substr(0, text.find_first_not_of(kCapitals));
  const std::string_view after = text.substr(initials.size());
  const bool ends_like_oxide = initials.size() >= 4 && (initials.ends_with("CO") || initials.ends_with("BO"));
  if (after.empty() && ends_like_oxide && initials != "HNCO") return true;
  if (after.find_first_not_of("0123456789. ") == std::string_view::npos &&
      (table::is_among(initials, {"YBCO", "BSCCO", "BSCF"}) || table::is_among(text, {"BFO", "KNN"})))
    return true;
  const bool is_polymer = after.empty() && initials.size() >= 3 && initials[0] == 'P' && initials != "PON";
  if (is_polymer || table::is_among(text, {"SBN", "BNN", "KDP", "DKDP", "BBO", "YCOB", "KBBF", "BSO"})) return true;
  // The amounts of several elements run together, or a grade's number. Some elements do form such large cages, and
  // tables of alloys give a pure metal as 100 parts.
  const Term& last = formula.back();
  const bool is_cage =
      table::is_among(element_symbol(last.element), {"B", "C"}) ||
      (formula.size() == 1 && last.amount <= 136 && table::is_among(element_symbol(last.element), {"Si", "Ge"}));
  const double least = formula.size() == 1 ? 21 : initials.size() > 1 ? 101 : 1000;
  return (formula.size() <= 2 || initials.size() == formula.size()) && last.amount >= least && last.amount != 100 &&
         text.find_first_of(kDigits) + last.digits.size() == text.size() &&
         last.digits.find('.') == std::string::npos && !is_cage;
}

/// Such as YBa2Cu3O, whose charges ask for several times that oxygen. Antimony and its like can be anions beside
/// oxygen, as in BaTi2Sb2O, but not in a cuprate.
bool lacks_its_oxygen(std::string_view text, const Formula& formula) {
  constexpr double kLeastOxygen = 2.25;
  if (!text.ends_with('O') || text.find_first_of("*·") != std::string_view::npos) return false;
  const auto has = [&](const auto& is_it) {
    return std::ranges::any_of(formula.begin(), formula.end() - 1, [&](const Term& term) {
      return is_it(element_symbol(term.element), element_properties(term.element)[kGroup]);
    });
  };
  const bool has_copper = has([](std::string_view symbol, double /*group*/) { return symbol == "Cu"; });
  const bool is_oxide =
      has([](std::string_view /*symbol*/, double group) { return group == 2 || group == 3; }) &&
      has([](std::string_view /*symbol*/, double group) { return group >= 4 && group <= 11; }) &&
      !has([&](std::string_view symbol, double group) {
        return group >= 16 || table::is_among(symbol, {"H", "N", "P", "As"}) || (group >= 14 && !has_copper);
      });
  double atoms = 0;
  for (const Term& term : formula) atoms += term.amount;
  return is_oxide && 1 + formal_charge(formula).value_or(FormalCharge()).per_atom * atoms / 2 > kLeastOxygen - 1e-6;
}

}  // namespace

std::string_view without_phase(std::string_view text) {
  for (const std::string_view dash : {"-", "\u2010", "\u2011", "\u2013", "\u2212"}) {
    const size_t at = text.find(dash);
    if (at == std::string_view::npos || !is_phase(trimmed(text.substr(0, at)))) continue;
    const std::string_view rest = text.substr(at + dash.size());
    if (!rest.empty() && !is_digit(rest[0])) return rest;
  }
  return text;
}

std::map<char, double> take_assignments(std::string& text) {
  const size_t equals = text.find('=');
  if (equals == std::string::npos || equals < 3) return {};
  const size_t letter = text.find_last_not_of(' ', equals - 1);
  const size_t end =
      letter == 0 || letter == std::string::npos ? std::string::npos : text.find_last_not_of(" ,;(", letter - 1);
  if (end == std::string::npos || end + 1 == letter) return {};
  std::string list = text.substr(letter);
  std::erase(list, ' ');
  if (list.ends_with(')') && text.find('(', end) < letter) list.pop_back();

  std::map<char, double> values;
  for (std::string_view rest = list; !rest.empty();) {
    if (rest.size() < 3 || rest[1] != '=') return {};
    double& value = values[rest[0]];
    const auto [after, error] = std::from_chars(rest.data() + 2, rest.data() + rest.size(), value);
    if (error != std::errc() || !std::isfinite(value) || std::signbit(value)) return {};
    rest.remove_prefix(after - rest.data());
    if (!rest.empty() && is_one_of(rest[0], ",;")) rest.remove_prefix(1);
  }
  text.resize(end + 1);
  return values;
}

bool is_alloy_designation(std::string_view text) {
  const size_t dash = text.find('-');
  if (dash == std::string_view::npos || atomic_number(trimmed(text.substr(0, dash))) == 0) return false;
  const std::string_view rest = trimmed(text.substr(dash + 1));
  const size_t symbol = rest.find_first_not_of("0123456789. wt%");
  return symbol != std::string_view::npos && is_digit(rest[0]) &&
         atomic_number(trimmed(rest.substr(symbol, rest.find('-') - symbol))) > 0;
}

ParsedFormula parse_written_formula(std::string_view text, const ParseOptions& options) {
  ParsedFormula parsed = parse_formula(text, options);
  if (parsed.formula && lacks_its_oxygen(text, *parsed.formula)) {
    return {std::nullopt, "unknown_amount",
            "the final 'O' has no amount, and the charges ask for several atoms; for one atom, write 'O1'"};
  }
  if (!parsed.formula || !is_nickname(text, *parsed.formula)) return parsed;
  return {std::nullopt, "nickname",
          concat("this looks like a material's nickname, and not like ", to_string(*parsed.formula),
                 "; write the formula out")};
}

}  // namespace keel::chem
