#include "data/table/layout.hpp"

#include <algorithm>
#include <span>
#include <tuple>

#include "core/characters.hpp"
#include "data/table/cells.hpp"

namespace keel::table {
namespace {

bool is_number(std::string_view cell, const Schema& schema) {
  return read_number(cell, schema.target.unit).has_value();
}

bool has_number(const Record& record, const Schema& schema) {
  return std::ranges::any_of(record.cells, [&](const std::string& cell) { return is_number(cell, schema); });
}

bool has_key(const Record& record, const Schema& schema) {
  return std::ranges::any_of(record.cells, schema.key.accepts);
}

bool names_column(std::string_view cell, const ColumnSpec& spec, const Schema& schema) {
  return spec.name_rank(cell) || (!spec.chosen.empty() && spec.chosen != "none" && !is_number(spec.chosen, schema) &&
                                  lower_case(spec.chosen) == lower_case(cell));
}

bool is_column_name(std::string_view cell, const Schema& schema) {
  return names_column(cell, schema.key, schema) || names_column(cell, schema.target, schema);
}

bool has_key_without_name(const Record& record, const Schema& schema) {
  return std::ranges::any_of(
      record.cells, [&](const std::string& cell) { return schema.key.accepts(cell) && !is_column_name(cell, schema); });
}

/// A key beside a number, or a key with a digit. A key alone is too little: a name such as "ID" may pass for one.
bool is_data(const Record& record, const Schema& schema) {
  const bool names_keys =
      std::ranges::any_of(record.cells, [&](const std::string& cell) { return schema.key.name_rank(cell) == 0; });
  if (names_keys || is_comment(record)) return false;
  const bool beside_number = has_number(record, schema);
  return std::ranges::any_of(record.cells, [&](const std::string& cell) {
    return schema.key.accepts(cell) &&
           (beside_number || (std::ranges::any_of(cell, is_digit) && !is_column_name(cell, schema)));
  });
}

/// Whether one of the record's cells names the keys or the target, and a record `below` bears that out. A cell that
/// says "compound" or "element" may as well be a value.
bool names_what_follows(const Record& record, std::span<const Record> below, const Schema& schema) {
  // Beside a key, as in "Nb,Tc unknown", it takes the keys' own name.
  const bool beside_key = has_key_without_name(record, schema);
  for (size_t column = 0; column < record.cells.size(); ++column) {
    const bool names_keys = names_column(record.cells[column], schema.key, schema);
    const bool names_target = !beside_key && names_column(record.cells[column], schema.target, schema);
    if (std::ranges::any_of(below, [&](const Record& row) {
          return (names_keys && schema.key.accepts(row.cell(column))) ||
                 (names_target && is_number(row.cell(column), schema));
        }))
      return true;
  }
  return false;
}

/// A header without a column of keys stands over numbers. "NaCl,Na,Cl" stands over more of its kind.
bool heads_numbers(const Record& record, std::span<const Record> below, const Schema& schema) {
  return schema.is_header != nullptr && schema.is_header(record.cells) && !below.empty() &&
         !schema.is_header(below[0].cells) &&
         std::ranges::any_of(below, [&](const Record& row) { return has_number(row, schema); });
}

/// The last record above the data that holds a usual name of a column; some exports have several header lines.
std::optional<size_t> find_named_header(std::span<const Record> records, const Schema& schema) {
  records = records.first(std::min(records.size(), 2 * kLeadingRecords));
  std::optional<size_t> header;
  std::optional<size_t> first_data;
  for (size_t i = 0; i < std::min(records.size(), kLeadingRecords); ++i) {
    const Record& record = records[i];
    const std::span<const Record> below = records.subspan(i + 1);
    if (!header && !first_data && heads_numbers(record, below, schema)) {
      header = i;
    } else if (is_data(record, schema)) {
      // One line of data above the header may be a title that holds a key.
      if (header || first_data) break;
      first_data = i;
    } else if (std::ranges::any_of(record.cells,
                                   [&](const std::string& cell) { return is_column_name(cell, schema); })) {
      // Alone on its line, a name that is also a key is a row.
      if (record.cells.size() == 1 && schema.key.accepts(record.cells[0])) continue;
      if (header && record.cells.size() < records[*header].cells.size()) continue;
      if ((!header && !has_key_without_name(record, schema)) || names_what_follows(record, below, schema)) header = i;
    }
  }
  return header;
}

/// Without a usual name in sight, the rows start at the first key, or at the mistyped ones right above it. The
/// record above them is a header if it has words over all their cells.
std::pair<std::optional<size_t>, size_t> find_unnamed_header(std::span<const Record> records, const Schema& schema) {
  const bool is_list = std::ranges::all_of(records, [](const Record& record) { return record.cells.size() == 1; });
  const auto found = std::ranges::find_if(records, [&](const Record& record) {
    return is_list ? schema.key.accepts(record.cells[0]) : is_data(record, schema);
  });
  if (found == records.end()) return {std::nullopt, 0};
  const auto column =
      static_cast<size_t>(std::ranges::find_if(found->cells, schema.key.accepts) - found->cells.begin());
  const auto may_be_row = [&](const Record& record) {
    const std::string_view cell = record.cell(column);
    const bool is_word = !cell.empty() && cell.find(' ') == std::string_view::npos && !is_number(cell, schema);
    // Over numbers, a name in capitals such as "ID" is no key.
    const bool is_key = schema.key.accepts(cell) && (record.cells.size() == 1 || std::ranges::any_of(cell, is_lower));
    return is_word && (is_list || has_number(record, schema) || is_key);
  };
  auto first = static_cast<size_t>(found - records.begin());
  // Without numbers, nothing but its key tells a row from a header.
  if (!has_number(*found, schema)) {
    const auto is_row = [&](const Record& row) { return row.cells.size() > 1 && schema.key.accepts(row.cell(column)); };
    first = std::find_if(records.begin(), found, is_row) - records.begin();
  }
  while (first > 0 && may_be_row(records[first - 1])) --first;
  const bool has_header = first > 0 && !is_list &&
                          records[first - 1].cells.size() >= std::max<size_t>(found->cells.size(), 2) &&
                          !has_number(records[first - 1], schema);
  return {has_header ? std::optional(first - 1) : std::nullopt, first};
}

/// The unit must stand under the target's name: elsewhere, the same letters may be a key.
bool is_units_row(const Record& record, const Record& header, const Schema& schema) {
  for (size_t column = 0; column < header.cells.size(); ++column) {
    if (schema.target.name_rank(header.cells[column]) && is_unit(record.cell(column), schema.target.unit))
      return !has_number(record, schema);
  }
  return false;
}

/// pandas writes a line for each level of its columns' names, and below them one with only the name of its index.
void join_header_levels(std::vector<Record>& records, const Schema& schema) {
  if (records.size() < 4 || records[2].cells.size() > 1 || schema.key.name_rank(records[2].cells[0]) != 0) return;
  const size_t width = records[0].cells.size();
  if (width < 2 || records[1].cells.size() != width || !schema.key.accepts(records[3].cells[0])) return;
  const Strings& upper = records[0].cells;
  const Strings& lower = records[1].cells;
  const auto varies = [](const Strings& level) {
    return std::count(level.begin() + 1, level.end(), level[1]) + 1 < std::ssize(level);
  };
  for (size_t column = 1; column < width; ++column) {
    records[2].cells.push_back(!varies(lower)   ? upper[column]
                               : !varies(upper) ? lower[column]
                                                : concat(lower[column], "/", upper[column]));
  }
  records.erase(records.begin(), records.begin() + 2);
}

}  // namespace

bool is_comment(const Record& record) {
  const std::string& first = record.cells[0];
  const bool is_spreadsheet_error =
      is_among(first, {"#NAME?", "#REF!", "#VALUE!", "#N/A", "#DIV/0!", "#NUM!", "#NULL!"});
  return (first.starts_with('#') && !is_spreadsheet_error) || first.starts_with("```");
}

Schema suited_schema(std::string_view text, const Schema& schema) {
  if (schema.otherwise == nullptr) return schema;
  const auto speaks_for_it = [&](const std::string& cell) {
    return schema.key.is_unmistakable(cell) || schema.key.name_rank(cell) == 0;
  };
  for (const Record& record : split_records(text, find_delimiter(text, schema), kLeadingRecords).records) {
    if (std::ranges::any_of(record.cells, speaks_for_it)) return schema;
  }
  return *schema.otherwise;
}

// The delimiter under which the most records have a key and a second cell, with a tie going to the rarer
// character: in "A1;39,5" the comma is a decimal one.
char find_delimiter(std::string_view text, const Schema& schema) {
  char best = kNoDelimiter;
  size_t best_score = 0;
  for (const char delimiter : {'\t', ';', '|', ',', kNoDelimiter}) {
    if (delimiter != kNoDelimiter && text.find(delimiter) == std::string_view::npos) continue;
    const std::vector<Record> records = split_records(text, delimiter, kLeadingRecords).records;
    const size_t least_cells = delimiter == kNoDelimiter ? 1 : 2;
    const std::optional<size_t> header = find_named_header(records, schema);
    size_t score = std::ranges::count_if(records, [&](const Record& record) {
      return has_key(record, schema) && (record.cells.size() >= least_cells || header);
    });
    // A header is better evidence than the rows, in which "A1,39" may also read as one key.
    if (header && records[*header].cells.size() >= least_cells) {
      const Record& names = records[*header];
      const bool is_whole = delimiter != kNoDelimiter || names.cells[0].find_first_of("\t;|,") == std::string::npos;
      if (is_whole) score += (delimiter == kNoDelimiter ? 1 : 2) * kLeadingRecords;
    }
    if (score > best_score) {
      best = delimiter;
      best_score = score;
    }
  }
  return best;
}

std::optional<int64_t> arrange(Sheet& sheet, std::vector<Record> records, const Schema& schema) {
  join_header_levels(records, schema);
  std::optional<size_t> header = find_named_header(records, schema);
  size_t first = header ? *header + 1 : 0;
  if (!header) {
    std::erase_if(records, is_comment);
    std::tie(header, first) = find_unnamed_header(records, schema);
  }
  const size_t top = header.value_or(first);
  const std::optional<int64_t> top_line = top > 0 ? std::optional(records[top].line) : std::nullopt;
  if (header) sheet.header = records[*header];
  if (header && first < records.size() && is_units_row(records[first], *sheet.header, schema))
    sheet.units = records[first++];
  for (size_t i = first; i < records.size(); ++i) {
    // Under a first column of something else, such as sample numbers, "#12" starts a row and not a comment.
    if (is_comment(records[i]) && !has_key(records[i], schema)) continue;
    sheet.width = std::max(sheet.width, records[i].cells.size());
    sheet.rows.push_back(std::move(records[i]));
  }
  return top_line;
}

}  // namespace keel::table
