// What a single cell of a table says.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace keel::chem {

/// Whether the cell is a formula, if perhaps one with unknown amounts.
bool looks_like_formula(std::string_view cell);

/// Whether the cell is empty or one of the usual marks for no value, such as "NA".
bool is_missing(std::string_view cell);

/// A finite number, with a decimal point or comma, and with "K" or "mK" behind it or no unit. A number without a unit
/// is multiplied by `kelvin_per_unit`.
std::optional<double> read_kelvin(std::string_view cell, double kelvin_per_unit = 1);

/// Whether the cell is only a unit of temperature, such as "[K]".
bool is_temperature_unit(std::string_view cell);

/// A column's name in lower case, with only its letters and digits and without what stands in brackets: "T_c (K)" is
/// "tc".
std::string name_key(std::string_view name);

/// How surely a header's cell names the column of formulas or of Tc: 0 is surest, and nothing is not at all.
std::optional<int> formula_name_rank(std::string_view name);
std::optional<int> tc_name_rank(std::string_view name);

}  // namespace keel::chem
