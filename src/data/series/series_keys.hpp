// Which columns of a long table say whose series a row is.
#pragma once

#include "data/series/series_columns.hpp"

namespace keel::series {

/// Whether a column of this name may do so even if it holds numbers.
bool names_series(std::string_view name);

/// Whether there is any such column beside the `taken` ones.
bool may_be_long(const table::Sheet& sheet, const TableOptions& options, const std::vector<size_t>& taken);

/// None for a wide table.
std::vector<size_t> find_key_columns(const table::Sheet& sheet, const TableOptions& options, const TimeColumns& times);

}  // namespace keel::series
