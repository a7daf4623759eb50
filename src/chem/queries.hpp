#pragma once

#include <functional>
#include <ostream>
#include <span>

#include "chem/table.hpp"

// A user's file of formulas to answer for, and the CSV that answers it row by row.
namespace keel::chem {

/// Whether a KEY=VALUE setting says how such a file is read.
bool is_query_setting(const std::string& setting);

/// Reads `file` by those of `settings`, and logs each row that it leaves out. The limits, the conditions, the scan and
/// the meaning of amounts are those of `of_run`. No row is lost over a Tc or a split that nobody asked for.
Table read_queries(const fs::path& file, std::vector<std::string> settings, const TableOptions& of_run);

/// Adds the cells of the row of that index to a line, each after a comma.
using AppendCells = std::function<void(std::string& line, size_t row)>;

/// A column of answers that says why a row has no others. AppendCells leaves it empty.
inline constexpr const char* kLeftOutColumn = "left_out";

/// A cell of the user's as a field of the answers, where a negative number stays one.
std::string copied_cell(const std::string& cell);

/// A line for every row of the file from the first formula to the last, those left out and empty ones too, so that the
/// output can be pasted beside it. The formula and the value of a scan come before the `columns`, and the
/// file's columns of ids after them.
void write_answers(std::ostream& out, const Table& table, const Strings& columns, const AppendCells& append,
                   const std::optional<Scan>& scan = {}, bool copies_ids = false);

/// Each number after a comma, in the shortest form that reads back as it is. For float and double.
template <typename Number>
void append_numbers(std::string& line, std::span<const Number> numbers);

/// The answers that are the Magpie features.
void write_features(std::ostream& out, const Table& table);

}  // namespace keel::chem
