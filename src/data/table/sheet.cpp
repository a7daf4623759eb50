#include "data/table/sheet.hpp"

#include <algorithm>
#include <fstream>
#include <utility>

#include "core/characters.hpp"
#include "core/encoding.hpp"
#include "core/error.hpp"
#include "core/log.hpp"
#include "core/process.hpp"
#include "core/python.hpp"
#include "core/resources.hpp"
#include "data/table/cells.hpp"
#include "data/table/layout.hpp"

namespace keel::table {
namespace {

constexpr size_t kMaxFileMib = 512;
/// A larger file is measured, a block at a time, before it is held.
constexpr size_t kSheetBlockBytes = 1 << 20;

constexpr size_t kTopBytes = 16 << 20;

void refuse_extra_cells(const Sheet& sheet, const Record& row) {
  if (!sheet.header || row.cells.size() <= sheet.width) return;
  throw InputError(sheet.name, ":", row.line, ": the row has ", row.cells.size(), " cells, but the header on line ",
                   sheet.header->line, " names ", sheet.width,
                   "; name every column, and put quotes around cells that hold the delimiter, such as numbers with a "
                   "decimal comma");
}

void refuse_open_quote(const std::string& name, int64_t line) {
  require(line == 0, name, ":", line, ": a quote opens here and is not closed");
}

/// A file's text, a block of whole lines at a time.
class Lines {
 public:
  Lines(const fs::path& path, const std::string& encoding)
      : file_(path, std::ios::binary), decoder_(path.string(), encoding) {}

  /// Empty at the end.
  std::string next() {
    size_t end = 0;
    for (std::string block(kSheetBlockBytes, '\0'); file_ && end == 0;) {
      file_.read(block.data(), std::ssize(block));
      const std::string text = decoder_.decode({block.data(), static_cast<size_t>(file_.gcount())}, !file_);
      rest_ += file_ ? text : text + "\n";
      if (!file_ || text.find('\n') != std::string::npos) end = rest_.rfind('\n') + 1;
    }
    std::string lines = rest_.substr(0, end);
    rest_.erase(0, end);
    return lines;
  }

 private:
  std::ifstream file_;
  TextDecoder decoder_;
  std::string rest_;
};

/// The number of rows. It refuses a file that is past a limit, in memory that does not grow with it.
int64_t measure(const fs::path& path, const Schema& schema, const std::string& encoding, const SizeCheck& check) {
  Sheet top{path.string()};
  Lines lines(path, encoding);
  std::string start = lines.next();
  const Schema suited = suited_schema(start, schema);
  top.delimiter = find_delimiter(start, suited);
  arrange(top, split_records(start, top.delimiter).records, suited);
  if (top.rows.empty()) return 0;
  int64_t rows = 0;
  visit_records([&] { return start.empty() ? lines.next() : std::exchange(start, {}); }, top.delimiter,
                [&](const Record& record) {
                  if (record.line < top.rows[0].line || is_comment(record) || ++rows != kMaxRows + 1) return;
                  if (!schema.streams) require_few_rows(top.name, rows);
                  if (check) check(top, rows);
                });
  if (check) check(top, rows);
  return rows;
}

std::string top_text(const fs::path& path, const std::string& encoding) {
  Lines lines(path, encoding);
  std::string text;
  for (size_t bytes = 0; bytes < kTopBytes; bytes += kSheetBlockBytes) text += lines.next();
  return text;
}

bool is_workbook(const fs::path& path) { return is_among(lower_case(path.extension().string()), {".xlsx", ".xlsm"}); }

/// As CSV, with a line for each of the sheet's rows.
std::string workbook_text(const fs::path& path) {
  constexpr PythonPackage kOpenpyxl{"openpyxl", "reading a workbook needs openpyxl",
                                    "`apt-get install python3-openpyxl` or `python3 -m pip install openpyxl`"};
  require(fs::is_regular_file(path), path.string(), " does not exist");
  const Strings command = python_command(resource("src/data/table/read_workbook.py").value(), kOpenpyxl);
  ChildResult result = Child(command + Strings{path, concat(kMaxRows + 2 * kLeadingRecords)}).wait();
  require(result.exit_code == 0, "cannot read the workbook ", path.string(), ": ", trimmed(result.err));
  log::info(path.string(), ": ", result.err);
  return std::move(result.out);
}

}  // namespace

InputError too_large_for_memory(const fs::path& path) {
  return InputError(path.string(),
                    " does not fit into the memory that this process may use, and a table is held whole ", "(up to ",
                    with_commas(kMaxRows), " rows and ", kMaxFileMib,
                    " MiB); allow more memory, drop the columns that are not needed, or split the file");
}

void require_few_rows(const std::string& name, int64_t rows) {
  if (rows <= kMaxRows) return;
  throw InputError(name, " has more than ", with_commas(kMaxRows),
                   " rows, the limit for a table; split the file, or take a sample of it");
}

Sheet read_sheet(const fs::path& path, const Schema& schema, const std::string& encoding, const SizeCheck& check) {
  Sheet sheet{path.string()};
  const uintmax_t bytes = fs::is_regular_file(path) ? fs::file_size(path) : 0;
  require(bytes <= kMaxFileMib << 20, sheet.name, " is larger than ", kMaxFileMib,
          " MiB, the limit for a table; drop the columns that are not needed, or split the file");
  const bool is_text = !is_workbook(path);
  sheet.is_top = is_text && bytes > kSheetBlockBytes && measure(path, schema, encoding, check) > kMaxRows;
  const std::string text =
      sheet.is_top
          ? top_text(path, encoding)
          : decode_text(is_text ? read_file(path) : workbook_text(path), sheet.name, is_text ? encoding : "utf-8").text;
  const Schema suited = suited_schema(text, schema);
  sheet.delimiter = is_text ? find_delimiter(text, suited) : ',';
  auto [records, open_quote_line] =
      split_records(text, sheet.delimiter, sheet.is_top ? kMaxRows : kMaxRows + kLeadingRecords + 1);
  require_few_rows(sheet.name, std::ssize(records) - static_cast<int64_t>(kLeadingRecords));
  if (!sheet.is_top) refuse_open_quote(sheet.name, open_quote_line);

  if (const std::optional<int64_t> line = arrange(sheet, std::move(records), suited))
    log::info(sheet.name, ": skipping what stands above line ", *line);
  require_few_rows(sheet.name, std::ssize(sheet.rows));
  require(!sheet.rows.empty(), sheet.name, " has no rows; expected a ", schema.key.name, " on each line");

  if (sheet.header) sheet.width = sheet.header->cells.size();
  for (const Record& row : sheet.rows) refuse_extra_cells(sheet, row);
  return sheet;
}

void visit_later_rows(const Sheet& sheet, const std::string& encoding,
                      const std::function<void(const Record&)>& visit) {
  if (!sheet.is_top) return;
  Lines lines(sheet.name, encoding);
  refuse_open_quote(
      sheet.name, visit_records([&] { return lines.next(); }, sheet.delimiter,
                                [&](const Record& row) {
                                  if (row.line <= sheet.rows.back().line || (row.cells.size() == 1 && is_comment(row)))
                                    return;
                                  refuse_extra_cells(sheet, row);
                                  visit(row);
                                }));
}

}  // namespace keel::table
