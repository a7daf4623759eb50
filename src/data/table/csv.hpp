#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

namespace keel::table {

struct Record {
  int64_t line = 0;                ///< Where it starts; a quoted cell may span lines.
  std::vector<std::string> cells;  ///< Unquoted and trimmed, without the empty ones at the end; never none.
  int64_t place = 0;               ///< How many rows a spreadsheet shows above it, empty ones too.

  [[nodiscard]] std::string_view cell(size_t column) const {
    return column < cells.size() ? std::string_view(cells[column]) : "";
  }
};

struct Records {
  std::vector<Record> records;
  int64_t open_quote_line = 0;  ///< If not 0, reading stopped at a quote on this line that is never closed.
};

/// The delimiter of a file with a single column: decoded text has no NUL.
inline constexpr char kNoDelimiter = '\0';

/// Up to `limit` records of `text`, whose lines all end in "\n". Empty rows are dropped.
Records split_records(std::string_view text, char delimiter, size_t limit = std::numeric_limits<size_t>::max());

/// The same for a text that comes in pieces of whole lines, up to an empty piece or a broken quote, whose line it
/// returns. It holds the records of one piece at a time. Unless it `trims`, quoted cells keep their white space.
int64_t visit_records(const std::function<std::string()>& next_lines, char delimiter,
                      const std::function<void(const Record&)>& visit, bool trims = true);

/// `text` as one CSV field. It is quoted where needed, and gets a leading apostrophe if a spreadsheet would evaluate
/// it. Not for numbers, whose minus sign would get one too.
std::string csv_field(std::string_view text);

}  // namespace keel::table
