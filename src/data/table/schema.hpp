// What a task tells the table reader about its columns, so that the reader can find the delimiter, the header and
// those columns in a file as people write it.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace keel::table {

/// How surely a header's cell names a column: 0 is certain, higher is less so, and nothing is not at all.
using NameRank = std::optional<int> (*)(std::string_view name);
/// From this rank on, a name such as "sample" counts for less than what a column holds.
inline constexpr int kVagueRank = 3;

using CellTest = bool (*)(std::string_view cell);

struct ColumnSpec {
  std::string name;    ///< Of one value, for messages.
  std::string key;     ///< The config key that chooses the column,
  std::string flag;    ///< and the flag that stands for it.
  std::string chosen;  ///< The key's value: a header's name, or a number from 1. Empty: find the column.
  NameRank name_rank;
};

/// The column that says what each row is about.
struct KeyColumn : ColumnSpec {
  CellTest accepts;          ///< Whether the cell could be a value of this column.
  CellTest is_unmistakable;  ///< Whether it could hardly be anything else.
};

struct Unit {
  std::string symbol;                    ///< With "m" before it, a thousandth.
  std::string name;                      ///< For messages.
  std::vector<std::string> spellings;    ///< In lower case.
  std::vector<std::string> unsupported;  ///< Other units of the quantity, in lower case, which a header must not name.
};

/// An optional column of numbers from `low` to below `high`. If `chosen` is "none", it is not read.
struct Target : ColumnSpec {
  Unit unit;
  double low;
  double high;
  /// Whether a column without a usual name may be taken for it, because it is the only one with numbers.
  bool (*may_be_named)(std::string_view name) = nullptr;
  std::string quantity;  ///< A name that is as likely to be another column's, such as "temperature".
};

struct Schema {
  KeyColumn key;
  Target target;
  /// For tables that may have no key column: whether these cells are a header, whatever their other names.
  bool (*is_header)(const std::vector<std::string>& cells) = nullptr;
  /// Takes its place if the top of the file has neither an unmistakable key nor the keys' usual name.
  const Schema* otherwise = nullptr;
  /// Whether the reader takes any number of rows, with visit_later_rows().
  bool streams = false;
};

}  // namespace keel::table
