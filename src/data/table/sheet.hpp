#pragma once

#include "core/error.hpp"
#include "core/files.hpp"
#include "data/table/csv.hpp"
#include "data/table/schema.hpp"

namespace keel::table {

/// A table is held in memory whole.
inline constexpr int64_t kMaxRows = 1'000'000;

/// A file cut into its header and its rows.
struct Sheet {
  std::string name;
  char delimiter = kNoDelimiter;
  std::optional<Record> header;
  std::optional<Record> units;  ///< A row of units right below the header.
  std::vector<Record> rows;     ///< Never none.
  size_t width = 0;
  bool is_top = false;  ///< Of a file with more than kMaxRows, for a schema that streams.
};

/// Gets the top of a large file and the number of all its rows, before those are held. It throws if they are too many.
using SizeCheck = std::function<void(const Sheet& top, int64_t rows)>;

/// Finds the delimiter and the header. Title lines above the header, comments and Markdown fences are dropped.
/// `encoding` is the value of data.encoding. Of a workbook it takes the first sheet, and logs which that is.
Sheet read_sheet(const fs::path& path, const Schema& schema, const std::string& encoding, const SizeCheck& check = {});

/// The rows of the file that follow those of `sheet`, of which few are held at a time.
void visit_later_rows(const Sheet& sheet, const std::string& encoding, const std::function<void(const Record&)>& visit);

/// Throws an InputError if they are more than kMaxRows.
void require_few_rows(const std::string& name, int64_t rows);

/// For a reader to throw in place of std::bad_alloc, which would be taken for a training step's.
InputError too_large_for_memory(const fs::path& path);

}  // namespace keel::table
