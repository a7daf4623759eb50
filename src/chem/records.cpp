#include "chem/records.hpp"

#include <algorithm>
#include <optional>

#include "chem/characters.hpp"

namespace keel::chem {
namespace {

/// Takes one cell from `text`, up to its delimiter or line end. Gives nothing for a quote that is not closed.
std::optional<std::string> take_cell(std::string_view& text, char delimiter) {
  std::string cell;
  text.remove_prefix(text.find_first_not_of(' '));
  if (text.starts_with('"')) {
    do {
      const size_t closing = text.find('"', 1);
      if (closing == std::string_view::npos) return std::nullopt;
      cell += text.substr(1, closing - 1);
      text.remove_prefix(closing + 1);
      if (text.starts_with('"')) cell += '"';
    } while (text.starts_with('"'));
  }
  const std::string_view tail = text.substr(0, text.find_first_of(std::string{delimiter, '\n'}));
  // A stray quote would otherwise swallow every row up to the next quoted cell.
  if (cell.find('\n') != std::string::npos && !trimmed(tail).empty()) return std::nullopt;
  text.remove_prefix(tail.size());
  return std::string(trimmed(cell.append(tail)));
}

}  // namespace

Records split_records(std::string_view text, char delimiter, size_t limit) {
  Records result;
  int64_t line = 1;
  while (!text.empty() && result.records.size() < limit) {
    Record record{line};
    for (bool more = true; more; text.remove_prefix(1)) {
      const std::string_view before = text;
      std::optional<std::string> cell = take_cell(text, delimiter);
      if (!cell) {
        result.open_quote_line = line;
        return result;
      }
      record.cells.push_back(std::move(*cell));
      line += std::ranges::count(before.substr(0, before.size() - text.size() + 1), '\n');
      more = text[0] != '\n';
    }
    while (!record.cells.empty() && record.cells.back().empty()) record.cells.pop_back();
    if (!record.cells.empty()) result.records.push_back(std::move(record));
  }
  return result;
}

}  // namespace keel::chem
