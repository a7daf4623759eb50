#include "data/text/corpus.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <utility>

#include "core/characters.hpp"
#include "core/error.hpp"
#include "core/files.hpp"

namespace keel::text {
namespace {

constexpr size_t kLongestJsonLine = size_t{256} << 20;

/// In lower case, and before any extension of a compressor.
std::string content_extension(const fs::path& path) {
  const std::string extension = lower_case(path.extension().string());
  const bool compressed = extension == ".gz" || extension == ".zst" || extension == ".zstd";
  return compressed ? content_extension(path.stem()) : extension;
}

std::string_view without_indent(std::string_view text) {
  return text.substr(std::min(text.size(), text.find_first_not_of(" \t\n")));
}

/// A file that starts like a JSON object is JSON Lines whatever its name, or we would train on its syntax. Only a
/// *.txt gets the benefit of the doubt, when its first line is not valid JSON.
bool is_json_lines(const fs::path& path, std::string_view head) {
  const std::string extension = content_extension(path);
  if (extension == ".jsonl" || extension == ".ndjson" || extension == ".json") return true;
  head = without_indent(head);
  if (!head.starts_with('{') || !without_indent(head.substr(1)).starts_with('"')) return false;
  return extension != ".txt" || nlohmann::json::accept(head.substr(0, head.find('\n')));
}

/// A few whole characters on either side of byte `at`.
std::string_view excerpt(std::string_view line, size_t at) {
  constexpr size_t kReach = 16;
  line.remove_prefix(std::min(line.size(), at - std::min(at, kReach)));
  while (!line.empty() && is_continuation(line.front())) line.remove_prefix(1);
  return line.substr(0, valid_utf8_prefix(line.substr(0, 2 * kReach)));
}

nlohmann::json parse_record(const std::string& line, const std::string& key, const CorpusReader& reader) {
  using Event = nlohmann::json::parse_event_t;
  // The parser would keep the last of two fields of one name without a word.
  bool seen = false;
  const auto check_key = [&](int depth, Event event, const nlohmann::json& parsed) {
    const bool is_field = depth == 1 && event == Event::key && parsed.get_ref<const std::string&>() == key;
    if (is_field && std::exchange(seen, true))
      throw InputError(reader.place(), ": the field \"", key, "\" is given twice");
    return true;
  };
  try {
    return nlohmann::json::parse(line, check_key);
  } catch (const nlohmann::json::parse_error& error) {
    // The parser's message counts lines from this one, and quotes what it last read, which can be a whole document.
    std::string_view reason = error.what();
    reason = reason.substr(0, reason.find("; last read"));
    throw InputError(reader.place(), ": expected one JSON object a line; ", reason.substr(reason.find(": ") + 2),
                     " at byte ", error.byte, " of the line, near `", excerpt(line, error.byte), "`");
  } catch (const nlohmann::json::out_of_range&) {
    throw InputError(reader.place(), ": a number overflows");
  }
}

std::string document_in(const std::string& line, const std::string& key, const CorpusReader& reader) {
  if (without_indent(line).starts_with('[')) {
    throw InputError(reader.place(),
                     ": expected one JSON object a line, found an array; convert the file with `jq -c '.[]'`");
  }
  nlohmann::json record = parse_record(line, key, reader);
  if (!record.is_object()) throw InputError(reader.place(), ": expected a JSON object, found a ", record.type_name());
  const auto field = record.find(key);
  if (field == record.end()) {
    std::vector<std::string> keys;
    for (const auto& item : record.items()) keys.push_back(item.key());
    throw InputError(reader.place(), ": there is no field \"", key, "\" among {", join(keys, ", "),
                     "}; name the field that holds the text");
  }
  if (!field->is_string())
    throw InputError(reader.place(), ": the field \"", key, "\" must be a string, but is ", field->type_name());
  auto& text = field->get_ref<std::string&>();
  if (text.find('\0') != std::string::npos)
    throw InputError(reader.place(), ": the field \"", key, "\" has a NUL (\\u0000); remove it");
  return std::move(text);
}

}  // namespace

CorpusReader::CorpusReader(const fs::path& path, const CorpusOptions& options)
    : name_(path.string()),
      field_(options.text_field),
      decoder_(name_, options.encoding, options.bad_characters),
      source_(path),
      parquet_(is_parquet(path) ? open_parquet(path, field_, ParquetColumn::Form::text) : nullptr),
      block_(parquet_ ? "" : read_text()),
      json_lines_(is_json_lines(path, block_)) {}

std::string CorpusReader::read_text() {
  std::string text;
  while (text.empty() && !at_end_) {
    const std::string bytes = source_.read();
    at_end_ = bytes.empty();
    text = decoder_.decode(bytes, at_end_);
  }
  return text;
}

std::optional<DocumentPiece> CorpusReader::next_block() {
  if (block_.empty()) return std::nullopt;
  line_ = next_line_;
  next_line_ += std::ranges::count(block_, '\n');
  std::string text = std::exchange(block_, read_text());
  return DocumentPiece{std::move(text), block_.empty()};
}

std::optional<std::string> CorpusReader::read_document() {
  if (parquet_) {
    std::optional<std::string> row = parquet_->next();
    if (row && row->find('\0') != std::string::npos)
      throw InputError(place(), ": the column \"", field_, "\" has a NUL character; remove it");
    return row;
  }
  while (!block_.empty()) {
    const std::string line = read_line();
    if (!without_indent(line).empty()) return document_in(line, field_, *this);
  }
  return std::nullopt;
}

std::optional<DocumentPiece> CorpusReader::next_record() {
  if (unsent_.empty()) {
    std::optional<std::string> document = read_document();
    if (!document) return std::nullopt;
    unsent_ = document_ = std::move(*document);
  }
  size_t length = std::min(unsent_.size(), ByteSource::kBlockBytes);
  while (length < unsent_.size() && is_continuation(unsent_[length])) ++length;
  std::string text(unsent_.substr(0, length));
  unsent_.remove_prefix(length);
  return DocumentPiece{std::move(text), unsent_.empty()};
}

std::string CorpusReader::read_line() {
  line_ = next_line_++;
  std::string line;
  while (!block_.empty()) {
    const size_t end = block_.find('\n', used_);
    line.append(block_, used_, end - used_);
    if (line.size() > kLongestJsonLine)
      throw InputError(place(), ": the line is over 256 MiB long; expected one document a line");
    if (end != std::string::npos) {
      used_ = end + 1;
      break;
    }
    block_ = read_text();
    used_ = 0;
  }
  return line;
}

}  // namespace keel::text
