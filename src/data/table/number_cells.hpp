// Numbers as spreadsheets write them: with either decimal mark, grouped digits, a currency or a per cent sign.
#pragma once

#include <optional>

#include "core/config.hpp"
#include "data/table/sheet.hpp"

namespace keel::table {

enum class Decimal { unknown, point, comma };

/// The key data.decimal.
Decimal read_decimal_setting(Config& config);

/// The mark that the cells of `columns` prove. Throws an InputError if there is no proof, and there are numbers like
/// 1,234, or like 1.234 in a file that looks as if its points group thousands.
Decimal find_decimal_mark(const Sheet& sheet, const std::vector<size_t>& columns);

/// With Decimal::unknown, in either notation.
std::optional<double> read_value(std::string_view cell, Decimal mark);

}  // namespace keel::table
