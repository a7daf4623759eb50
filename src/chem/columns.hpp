#pragma once

#include <optional>

#include "chem/sheet.hpp"

namespace keel::chem {

/// Places in a row, from 0.
struct Columns {
  size_t formula = 0;
  std::optional<size_t> tc;
  std::optional<size_t> split;
  double kelvin_per_unit = 1;  ///< From the unit in the name of the Tc column.
};

/// Takes the columns that `options` names, finds the others by name and then by content, and logs the choice. Throws
/// InputError where several fit equally well.
Columns choose_columns(const Sheet& sheet, const TableOptions& options);

}  // namespace keel::chem
