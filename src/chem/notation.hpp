// Clues to how a source writes its formulas, which decide what a symbol without an amount means.
#pragma once

#include <string_view>
#include <vector>

namespace keel::chem {

/// Whether some symbol is followed by an amount of exactly "1", as in "Y1Ba2Cu3O7".
bool writes_amount_of_one(std::string_view formula);

/// Whether a file's formulas omit amounts of 1 and sort their symbols, as in "Ba2Cu3O7Y". Those that end in "OY", which
/// the answer is needed for, can only count against it.
bool has_sorted_symbols(const std::vector<std::string_view>& formulas);

}  // namespace keel::chem
