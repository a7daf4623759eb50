#include <algorithm>

#include "chem/element_columns.hpp"
#include "core/characters.hpp"
#include "data/table/cells.hpp"

namespace keel::chem {
namespace {

using table::is_among;
using table::name_key;

/// Above any Tc that was measured or predicted. It also settles "1,234": the comma is a decimal one.
constexpr double kMaxTc = 1000;

/// Whether the cell is a formula, if perhaps one with unknown amounts.
bool looks_like_formula(std::string_view cell) {
  if (cell.empty() || std::ranges::none_of(narrowed(cell), is_upper)) return false;
  const ParsedFormula parsed = parse_formula(cell);
  return parsed.formula || is_among(parsed.reason, {"unknown_amount", "unknown_offset", "ambiguous", "weight_percent"});
}

/// More than one element, which sets formulas apart from sample labels such as "S1" and units such as "K".
bool looks_like_compound(std::string_view cell) {
  return std::ranges::count_if(cell, is_upper) > 1 && looks_like_formula(cell);
}

std::optional<int> formula_name_rank(std::string_view name) {
  const std::string key = name_key(name);
  if (is_among(key, {"formula", "formulas", "formulae", "chemicalformula"})) return 0;
  if (key.size() <= 20 && (key.starts_with("formula") || key.ends_with("formula"))) return 1;
  if (is_among(key, {"composition", "chemicalcomposition", "compound", "material", "superconductor"})) return 2;
  if (key == "element") return table::kVagueRank;
  if (is_among(key, {"name", "materialname", "compoundname", "sample", "system"})) return table::kVagueRank + 1;
  return std::nullopt;
}

std::optional<int> tc_name_rank(std::string_view name) {
  const std::string key = name_key(name);
  if (is_among(key, {"tc", "tck", "tcink", "tckelvin", "tcmk"})) return 0;
  if (key.find("criticaltemp") != std::string::npos || key.find("transitiontemp") != std::string::npos) return 0;
  const bool is_spread = key.find("err") != std::string::npos || key.find("std") != std::string::npos ||
                         key.find("width") != std::string::npos;
  if (key.starts_with("tc") && !is_spread && !looks_like_formula(name)) return 1;
  if (is_among(key, {"measuredtc", "experimentaltc", "exptc", "onsettc"})) return 1;
  if (key == "target") return 2;
  return std::nullopt;
}

/// Such as "Sprungtemperatur" or "T onset (K)".
bool may_name_tc(std::string_view name) {
  const std::string lower = lower_case(name);
  return std::ranges::any_of(std::array{"temp", "tc", "kelvin", "(k)", "[k]", "mk)", "_k", "температур", "温度"},
                             [&](const char* hint) { return lower.find(hint) != std::string::npos; });
}

std::optional<int> target_name_rank(std::string_view name) {
  return name_key(name) == "target" ? std::optional(0) : std::nullopt;
}

}  // namespace

table::Schema formula_schema(const TableOptions& options) {
  // U+FFFD is what remains of a degree sign in another encoding than the one that the file was read with.
  const table::Unit kelvin{"K",
                           "kelvin",
                           {"k", "\u212a", "°k", "kelvin"},
                           {"°c", "℃", "(c)", "[c]", "celsius", "degc", "°f", "\ufffdc", "\ufffdf"}};
  const table::Target tc{{"Tc", "data.tc_column", "--tc-column", options.tc_column, tc_name_rank},
                         kelvin,
                         0,
                         kMaxTc,
                         may_name_tc,
                         "temperature"};
  const table::Target property{
      {.chosen = options.targets.empty() ? "" : options.targets[0], .name_rank = target_name_rank}};
  return {.key = {{"formula", "data.formula_column", "--formula-column", options.formula_column, formula_name_rank},
                  looks_like_formula,
                  looks_like_compound},
          .target = options.finds_tc ? tc : property,
          .is_header = ElementColumns::is_header};
}

}  // namespace keel::chem
