#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

namespace keel::chem {

struct Record {
  int64_t line = 0;                ///< Where it starts; a quoted cell may span lines.
  std::vector<std::string> cells;  ///< Unquoted and trimmed, without the empty ones at the end; never none.

  [[nodiscard]] std::string_view cell(size_t column) const {
    return column < cells.size() ? std::string_view(cells[column]) : "";
  }
};

struct Records {
  std::vector<Record> records;
  int64_t open_quote_line = 0;  ///< If not 0, reading stopped at a quote on this line that is never closed.
};

/// The delimiter of a file with a single column.
inline constexpr char kNoDelimiter = '\n';

/// Up to `limit` records of `text`, whose lines all end in "\n". Empty rows are dropped.
Records split_records(std::string_view text, char delimiter, size_t limit = std::numeric_limits<size_t>::max());

}  // namespace keel::chem
