#include "data/table/csv.hpp"

#include <csv.h>

#include <new>
#include <utility>

#include "core/characters.hpp"
#include "core/non_copyable.hpp"

namespace keel::table {
namespace {

/// Receives what libcsv finds.
struct Collector {
  static void end_cell(void* bytes, size_t size, void* collector) {
    auto& self = *static_cast<Collector*>(collector);
    std::string cell(static_cast<const char*>(bytes), size);
    cell.append(std::exchange(self.cell_tail, {}));
    self.record.cells.emplace_back(self.trims ? trimmed(cell) : std::string_view(cell));
    self.cell_line = self.line;
  }

  static void end_record(int /*terminator*/, void* collector) {
    auto& self = *static_cast<Collector*>(collector);
    std::vector<std::string>& cells = self.record.cells;
    while (!cells.empty() && cells.back().empty()) cells.pop_back();
    const int64_t next_place = self.record.place + 1;
    if (!cells.empty()) self.records.push_back(std::move(self.record));
    self.record = {self.cell_line = self.line + 1, {}, next_place};
  }

  std::vector<Record> records;
  Record record{1};
  std::string_view cell_tail;  ///< The end of the current cell, which libcsv was not shown.
  bool trims = true;
  int64_t line = 1;
  int64_t cell_line = 1;  ///< Where the current cell starts.
};

class Splitter : NonCopyable {
 public:
  explicit Splitter(char delimiter) : delimiter_(delimiter) {
    csv_init(&parser_, CSV_STRICT | CSV_STRICT_FINI | CSV_REPALL_NL);
    csv_set_delim(&parser_, delimiter);
    csv_set_space_func(&parser_, [](unsigned char c) { return c == ' ' ? 1 : 0; });
  }
  ~Splitter() { csv_free(&parser_); }

  /// Of whole lines, until `found` has `limit` records. False if a quote is not closed where it should be.
  bool add(std::string_view text, size_t limit = SIZE_MAX) {
    while (!text.empty() && found.records.size() < limit) {
      const std::string_view line = text.substr(0, text.find('\n') + 1);
      size_t used = csv_parse(&parser_, line.data(), line.size(), Collector::end_cell, Collector::end_record, &found);
      if (used == line.size()) {
        ++found.line;
      } else {
        if (csv_error(&parser_) != CSV_EPARSE) throw std::bad_alloc();
        // As in a spreadsheet, `5" wafer` and `"big" crystal` run on to the next delimiter. libcsv's lenient mode would
        // take the second for an open quote, and swallow the rows below.
        const size_t start = line.substr(0, used).find_last_not_of(' ') + 1;
        used = line.find_first_of(std::string{delimiter_, '\n'}, used);
        found.cell_tail = line.substr(start, used - start);
        if (found.cell_line < found.line && !trimmed(found.cell_tail).empty()) return false;
      }
      text.remove_prefix(used);
    }
    return true;
  }

  /// False if a quote is still open.
  bool finish() { return csv_fini(&parser_, nullptr, nullptr, nullptr) == 0; }

  Collector found;

 private:
  char delimiter_;
  csv_parser parser_{};
};

}  // namespace

Records split_records(std::string_view text, char delimiter, size_t limit) {
  Splitter splitter(delimiter);
  const bool is_closed = splitter.add(text, limit) && splitter.finish();
  return {std::move(splitter.found.records), is_closed ? 0 : splitter.found.cell_line};
}

int64_t visit_records(const std::function<std::string()>& next_lines, char delimiter,
                      const std::function<void(const Record&)>& visit, bool trims) {
  Splitter splitter(delimiter);
  splitter.found.trims = trims;
  for (std::string lines = next_lines(); !lines.empty(); lines = next_lines()) {
    if (!splitter.add(lines)) return splitter.found.cell_line;
    for (const Record& record : std::exchange(splitter.found.records, {})) visit(record);
  }
  return splitter.finish() ? 0 : splitter.found.cell_line;
}

std::string csv_field(std::string_view text) {
  const std::string_view visible = trimmed(text);
  const bool would_run =
      (!visible.empty() && is_one_of(visible[0], "=+-@")) || text.starts_with('\t') || text.starts_with('\r');
  // Semicolons and tabs are quoted too: a spreadsheet may be set to split at them.
  if (!would_run && visible == text && text.find_first_of(",;\t\"\r\n") == std::string_view::npos)
    return std::string(text);
  const std::string content = std::string(would_run ? "'" : "").append(text);
  std::string field(2 * content.size() + 2, '\0');
  field.resize(csv_write(field.data(), field.size(), content.data(), content.size()));
  return field;
}

}  // namespace keel::table
