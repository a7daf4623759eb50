#pragma once

#include <cstdint>
#include <string_view>

#include "chem/formula.hpp"

namespace keel::chem {

enum class Split { train, val, test };

std::string_view split_name(Split split);

/// Keeps all formulas of one set of elements together, since a random split puts near copies on both sides. The
/// first byte of the SHA-256 of `element_set`, modulo 10, decides: 0 is test, 1 is val, the rest train.
Split split_by_element_set(const Formula& formula);

/// Which rows to keep out of training, where a table does not say.
struct HoldOut {
  std::string test_fold;  ///< If not empty, this fold is the test part, whatever the table says.
  int64_t folds = 5;      ///< Without a `fold` column.
  double val_share = 0.1;
  double test_share = 0;
  bool takes_shares = false;  ///< Otherwise the parts follow from the element sets alone.
};

}  // namespace keel::chem
