// What people write around a formula, or in its place.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "chem/formula.hpp"

namespace keel::chem {

/// Without a leading name of a polytype or phase, as in "2H-NbSe2" and "β-FeSe".
std::string_view without_phase(std::string_view text);

/// Removes "(x=0.15, y=0)" or ", x=0.15" from the end of a text without markup, and returns those values.
std::map<char, double> take_assignments(std::string& text);

/// Such as "Ti-6Al-4V".
bool is_alloy_designation(std::string_view text);

/// As `parse_formula`, for what a person wrote: names such as "YBCO" and "Bi2212" are refused as `nickname`,
/// and so is an oxide whose amount of oxygen was left off.
ParsedFormula parse_written_formula(std::string_view text, const ParseOptions& options);

}  // namespace keel::chem
