#pragma once

#include "chem/table.hpp"

namespace keel::chem {

/// A column of a target or a condition.
struct ValueColumn {
  /// NaN for a gap; nothing if the cell cannot be used.
  [[nodiscard]] std::optional<double> read(const table::Record& record) const;
  /// What is wrong with a cell that cannot be used.
  [[nodiscard]] std::string problem(const table::Record& record) const;

  std::optional<size_t> index;  ///< None if the table lacks it, so that every row has a gap.
  Target target;
  table::Decimal mark = table::Decimal::point;
  Strings words;          ///< All of the column's, if the target has one.
  double negligible = 0;  ///< A value "<x" counts as x / 2 up to this bound.

  bool zero_is_gap = false;
  // Of Tc alone, which may be in mK.
  std::optional<table::Target> tc;
  double scale = 1;
  std::optional<size_t> unit_column;
};

/// Those that are `named`, or else the one that the options or the names of the others show. `key_column` is that of
/// the formulas, or one of the elements.
std::vector<ValueColumn> target_columns(const table::Sheet& sheet, const TableOptions& options, size_t key_column,
                                        const std::vector<size_t>& named, const std::vector<size_t>& taken);

/// The columns that the config's `key` names.
std::vector<size_t> named_columns(const table::Sheet& sheet, const std::string& key, const Strings& names);

/// With the kind and the unit that each one's cells and name show. A column whose name among `names` has categories
/// gives one for each word.
std::vector<ValueColumn> property_columns(const table::Sheet& sheet, const TableOptions& options,
                                          const std::vector<size_t>& columns, const Strings& names);

/// Each spelled as it first is; none if most cells are numbers, or yes and no.
Strings words_in(const table::Sheet& sheet, size_t column);

/// Warns of columns such as "pressure" that are not `taken`.
void mention_unused_conditions(const table::Sheet& sheet, const std::vector<size_t>& taken);

}  // namespace keel::chem
