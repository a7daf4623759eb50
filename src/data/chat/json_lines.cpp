#include "data/chat/json_lines.hpp"

#include <set>

#include "core/characters.hpp"

namespace keel::chat {
namespace {

constexpr size_t kLongestLine = size_t{256} << 20;
constexpr int kDeepestNesting = 64;

Json parse_object(const std::string& line, const std::string& place, bool is_in_array = false) {
  using Event = Json::parse_event_t;
  // The parser would keep the last of two fields of one name without a word.
  std::vector<std::set<std::string>> keys;
  const auto check = [&](int depth, Event event, const Json& parsed) {
    require(depth <= kDeepestNesting, place, ": the line is nested more than ", kDeepestNesting, " levels deep");
    if (event == Event::object_start) keys.emplace_back();
    if (event == Event::object_end) keys.pop_back();
    if (event == Event::key)
      require(keys.back().insert(parsed).second, place, ": the field ", parsed, " is given twice");
    return true;
  };
  require(line[line.find_first_not_of(" \t")] != '[', place,
          ": expected one JSON object a line, found an array; convert the file with `jq -c '.[]'`");
  try {
    Json row = Json::parse(line, check);
    require(row.is_object(), place, ": expected a JSON object, found a ", row.type_name());
    return row;
  } catch (const Json::parse_error& error) {
    // The parser's message counts lines from this one, and quotes what it last read, which can be a whole turn.
    std::string_view reason = error.what();
    reason = reason.substr(0, reason.find("; last read"));
    throw InputError(place, is_in_array ? ": " : ": expected one JSON object a line; ",
                     reason.substr(reason.find(": ") + 2), " at byte ", error.byte,
                     is_in_array ? " of the row" : " of the line");
  } catch (const Json::out_of_range&) {
    throw InputError(place, ": a number overflows");
  }
}

}  // namespace

JsonLines::JsonLines(const fs::path& path, const std::optional<std::string>& encoding, BadCharacters bad)
    : name_(path.string()), decoder_(name_, encoding, bad), source_(path) {
  read_block();
}

bool JsonLines::starts_with_object() const {
  const size_t first = block_.find_first_not_of(" \t\n");
  return first != std::string::npos && block_[first] == '{';
}

void JsonLines::read_block() {
  block_.clear();
  used_ = 0;
  while (block_.empty() && !at_end_) {
    const std::string bytes = source_.read();
    at_end_ = bytes.empty();
    block_ = decoder_.decode(bytes, at_end_);
  }
}

std::string JsonLines::read_line() {
  ++line_;
  std::string line;
  for (; !block_.empty(); read_block()) {
    const size_t end = block_.find('\n', used_);
    line.append(block_, used_, end - used_);
    require(line.size() <= kLongestLine, place(), ": the line is over 256 MiB long; expected one JSON object a line");
    if (end != std::string::npos) {
      used_ = end + 1;
      break;
    }
  }
  return line;
}

bool JsonLines::enter_array() {
  const size_t first = block_.find_first_not_of(" \t\n");
  if (first == std::string::npos || block_[first] != '[') return false;
  const size_t second = block_.find_first_not_of(" \t\n", first + 1);
  is_array_ = second != std::string::npos && block_[second] == '{';
  if (is_array_) used_ = second;
  return is_array_;
}

char JsonLines::take() {
  if (used_ == block_.size()) read_block();
  return block_.empty() ? '\0' : block_[used_++];
}

// It only finds where an object ends, and leaves the rest to the parser.
std::optional<Json> JsonLines::next_in_array() {
  const auto after = [&](std::string_view skipped) {
    char next = take();
    while (is_one_of(next, skipped)) next = take();
    return next;
  };
  std::string object(1, after(" \t\n,"));
  if (object == "]") {
    require(after(" \t\n") == '\0', name_, ": more text follows the array, after row ", line_);
    return std::nullopt;
  }
  ++line_;
  require(object == "{" || object[0] == '\0', place(), ": expected a JSON object");
  bool is_quoted = false;
  for (int64_t depth = 1; depth > 0;) {
    const char next = take();
    if (next == '\0') throw InputError(place(), ": the file ends before its array does; it may be cut off");
    if (object.size() >= kLongestLine) throw InputError(place(), ": the object is over 256 MiB long");
    object += next;
    if (is_quoted && next == '\\') object += take();
    if (next == '"') is_quoted = !is_quoted;
    if (!is_quoted) depth += next == '{' ? 1 : next == '}' ? -1 : 0;
  }
  return parse_object(object, place(), true);
}

std::optional<Json> JsonLines::next() {
  if (is_array_) return next_in_array();
  while (!block_.empty()) {
    const std::string line = read_line();
    if (line.find_first_not_of(" \t") != std::string::npos) return parse_object(line, place());
  }
  return std::nullopt;
}

const Json& field(const Json& object, const std::string& key, const Json& like, const std::string& place) {
  const auto found = object.find(key);
  if (found == object.end()) {
    Strings keys;
    for (const auto& item : object.items()) keys.push_back(item.key());
    throw InputError(place, ": there is no field \"", key, "\" among {", join(keys, ", "), "}");
  }
  require(found->type() == like.type(), place, ": the field \"", key, "\" must be of type ", like.type_name(),
          ", but is ", found->type_name());
  return *found;
}

}  // namespace keel::chat
