// Parts and folds for tables that do not have them. Rows are held out in whole groups, so that no near copy of a
// held-out row is trained on: by element set, or by composition if there are too few of those.
#pragma once

#include "chem/table.hpp"

namespace keel::chem {

/// The names of the folds, in order. Rows without one get one of `count`, numbered from 0.
Strings assign_folds(Table& table, int64_t count);

/// Each row's fold from 0, for errors like those on the test rows. So if the table's own folds cut through element
/// sets, these are by composition.
std::vector<int64_t> calibration_folds(const Rows& rows, int64_t count);

/// Makes the test part the fold `options.test_fold`, and takes the validation rows from the other folds.
void hold_out_fold(Table& table, const HoldOut& options);

/// Takes a test and a validation part from the rows. Of a table with its own split, only a missing validation part.
void hold_out_shares(Table& table, const HoldOut& options);

}  // namespace keel::chem
