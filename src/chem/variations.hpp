#pragma once

#include "chem/formula.hpp"
#include "core/random.hpp"

// New formulas from known ones, made as a chemist would.
namespace keel::chem {

/// The `count` others of `among` whose Magpie properties are nearest to those of `element`, nearest first.
std::vector<int> similar_elements(int element, const ElementSet& among, size_t count);

/// Replaces an element, dopes its site with another, or leaves a dopant out. It learns from a table which elements
/// stand in for which: those that occur with the same others, and to a lesser degree those that are similar.
class Variations {
 public:
  explicit Variations(const std::vector<Formula>& known);

  /// After one such change, or sometimes two. The parent may have elements that the table lacks.
  [[nodiscard]] Formula of(Formula parent, Random& random) const;

 private:
  void change(Formula& formula, Random& random) const;

  std::array<std::array<double, kElementCount>, kElementCount> stand_ins_{};  // Running sums of their weights.
};

}  // namespace keel::chem
