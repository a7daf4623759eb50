#pragma once

#include "chem/table.hpp"

namespace keel::chem {

/// The compositions of a table that has a column per element, as tables of alloys do.
class ElementColumns {
 public:
  /// Nothing if the table has a column of formulas, or fewer than two of elements besides those that are `taken`.
  static std::optional<ElementColumns> find(const table::Sheet& sheet, const TableOptions& options,
                                            const std::vector<size_t>& taken);
  /// Whether the cells name two elements or more, and hold no number.
  static bool is_header(const std::vector<std::string>& cells);

  /// The formula has atomic percentages if the table has weights, and otherwise the table's amounts.
  [[nodiscard]] ParsedFormula read(const table::Record& record) const;

  [[nodiscard]] const std::vector<size_t>& columns() const { return columns_; }
  [[nodiscard]] std::string description() const;

 private:
  void choose_unit(const table::Sheet& sheet, const TableOptions& options);
  /// Whether the amounts can only be those of formulas, as in Na1Cl1.
  [[nodiscard]] bool are_subscripts(const table::Sheet& sheet) const;

  std::vector<size_t> columns_;
  std::vector<int> elements_;
  table::Decimal mark_ = table::Decimal::point;
  bool by_weight_ = false;
  bool in_percent_ = false;
  int balance_ = 0;
};

}  // namespace keel::chem
