#include "data/chat/example_file.hpp"

#include "core/characters.hpp"
#include "core/log.hpp"
#include "data/chat/shapes.hpp"
#include "data/table/csv.hpp"

namespace keel::chat {
namespace {

constexpr size_t kLongestRecord = size_t{256} << 20;

bool is_named_like_a_table(const fs::path& file) {
  const std::string extension = lower_case(file.extension().string());
  return extension == ".csv" || extension == ".tsv";
}

/// Columns that no shape has are left unread, as nulls.
void visit_parquet(const fs::path& file, const VisitRow& visit) {
  using Form = text::ParquetColumn::Form;
  Json row = Json::object();
  std::map<std::string, std::unique_ptr<text::ParquetColumn>> columns;
  for (const std::string& name : text::open_parquet(file, "", Form::none)->names()) {
    row[name] = nullptr;
    if (is_field_of_a_shape(name)) columns[name] = text::open_parquet(file, name, Form::json);
  }
  for (int64_t number = 1; !columns.empty(); ++number) {
    const RowNumber place{number, true};
    for (const auto& [name, column] : columns) {
      const std::optional<std::string> value = column->next();
      if (!value) return;
      row[name] = parse_json(*value, place.in(file));
    }
    if (!visit(row, place, columns.begin()->second->progress())) return;
  }
}

void visit_csv(JsonLines& lines, const fs::path& file, const VisitRow& visit) {
  const std::string header = lines.first_line() + "\n";
  Strings names;
  char delimiter = ',';
  for (const char candidate : {',', ';', '\t'}) {
    const std::vector<table::Record> found = table::split_records(header, candidate).records;
    if (found.empty() || found[0].cells.size() <= names.size()) continue;
    names = found[0].cells;
    delimiter = candidate;
  }
  Json row = Json::object();
  for (std::string& name : names) row[name = lower_case(name)] = "";
  if (!is_named_like_a_table(file) && (names.size() < 2 || !has_a_shape(row))) return;
  require(has_a_shape(row), file.string(), ":1: expected a header, and found the columns {", join(names, ", "),
          "}. Remove any line above the header, and name the columns as ", known_shapes(),
          ". For raw text, set data.literal=true");
  for (const std::string& name : names)
    require(!is_field_of_a_shape(name) || std::ranges::count(names, name) == 1, file.string(), ":1: the column \"",
            name, "\" is given twice");

  bool goes_on = true;
  size_t unfinished = 0;
  const auto next_line = [&] {
    std::string line = goes_on ? lines.next_text() : "";
    require((unfinished += line.size()) <= kLongestRecord, lines.place(),
            ": a row is over 256 MiB long; a quote may be open");
    return line;
  };
  const auto take = [&](const table::Record& record) {
    unfinished = 0;
    if (record.line == 1) return;
    require(record.cells.size() <= names.size(), file.string(), ":", record.line, ": the row has ", record.cells.size(),
            " cells, but the header names ", names.size(), "; put text with a '", delimiter, "' in quotes");
    for (size_t i = 0; i < names.size(); ++i) row[names[i]] = record.cell(i);
    goes_on = visit(row, {record.line}, lines.progress());
  };
  const int64_t open_quote = table::visit_records(next_line, delimiter, take, /*trims=*/false);
  require(open_quote == 0, file.string(), ":", open_quote, ": a quote is never closed");
}

}  // namespace

std::string visit_rows(const fs::path& file, const text::CorpusOptions& options, const VisitRow& visit) {
  if (!options.is_literal && text::is_parquet(file)) {
    visit_parquet(file, visit);
    return "";
  }
  JsonLines lines(file, options.encoding, options.bad_characters);
  if (lines.starts_with_object() || (!options.is_literal && lines.enter_array())) {
    for (std::optional<Json> row = lines.next(); row && visit(*row, lines.number(), lines.progress());)
      row = lines.next();
  } else if (!options.is_literal) {
    visit_csv(lines, file, visit);
  }
  return lines.warning();
}

bool holds_conversations(const fs::path& file, const text::CorpusOptions& options) {
  Json row;
  RowNumber number;
  const bool is_table = !options.is_literal && is_named_like_a_table(file);
  try {
    visit_rows(file, options, [&](const Json& first, RowNumber own, double /*progress*/) {
      row = first;
      number = own;
      return false;
    });
  } catch (const InputError&) {
    if (is_table) throw;
    return false;  // It is for the readers of text and shards to take the file, or to say what is wrong with it.
  }
  require(!is_table || !row.is_null(), file.string(), " has no rows below its header");
  if (options.is_literal ? !row.contains("messages") : !has_a_shape(row)) {
    if (options.is_literal || row.is_null() || row.contains(options.text_field) || file.extension() == ".txt")
      return false;
    Strings names;
    for (const auto& item : row.items()) names.push_back(item.key());
    throw InputError(number.in(file), ": there is no field \"", options.text_field, "\" among {", join(names, ", "),
                     "}; name the field that holds the text, or give examples as ", known_shapes());
  }
  // A column of Parquet that was not read is null.
  const Json document = row.value(options.text_field, Json(false));
  if (is_table || !(document.is_string() || (document.is_null() && text::is_parquet(file)))) return true;
  if (options.text_field != "text") return false;
  log::warning(file.string(), " is read as text, from its field \"", options.text_field,
               "\"; to read its conversations, set data.text_field=messages");
  return false;
}

}  // namespace keel::chat
