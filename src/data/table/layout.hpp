// Finds the delimiter and the header of a file as people write it.
#pragma once

#include "data/table/sheet.hpp"

namespace keel::table {

/// The delimiter and the header are looked for in this many records.
inline constexpr size_t kLeadingRecords = 100;

bool is_comment(const Record& record);

/// `schema`, or the one that takes its place for `text`.
Schema suited_schema(std::string_view text, const Schema& schema);

char find_delimiter(std::string_view text, const Schema& schema);

/// Gives `sheet` its header, units and rows. If any record stands above them, it returns the line that they start on.
std::optional<int64_t> arrange(Sheet& sheet, std::vector<Record> records, const Schema& schema);

}  // namespace keel::table
