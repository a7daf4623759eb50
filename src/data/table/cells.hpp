// What a single cell of a table says.
#pragma once

#include <initializer_list>

#include "data/table/schema.hpp"

namespace keel::table {

bool is_among(std::string_view word, std::initializer_list<std::string_view> words);

/// Whether the cell is empty or one of the usual marks for no value, such as "NA".
bool is_missing(std::string_view cell);

/// "203±2", "203(2)" and "~203" as "203". What follows, such as a unit, stays.
std::string without_uncertainty(std::string_view cell);

/// "1.2 eV" as "1.2" and "eV". A cell that does not end in such a unit is the first of the two.
std::pair<std::string_view, std::string_view> split_unit(std::string_view cell);

/// A finite number in `unit`. The cell may have a decimal point or comma, and the unit or its thousandth behind it.
/// A number without either is multiplied by `scale`. In thousandths, "1,200" could be two numbers, and is none.
std::optional<double> read_number(std::string_view cell, const Unit& unit, double scale = 1);

/// Whether the cell only names a unit of the same quantity as `unit`, perhaps in brackets.
bool is_unit(std::string_view cell, const Unit& unit);

/// A column's name in lower case, with only its letters and digits and without what stands in brackets: "E_g (eV)" is
/// "eg".
std::string name_key(std::string_view name);

/// Whether a column of this name says which sample a row is, as "id" does.
bool is_label_name(std::string_view name);

/// In lower case, and without a unit in brackets.
std::string bare_name(std::string_view name);

}  // namespace keel::table
