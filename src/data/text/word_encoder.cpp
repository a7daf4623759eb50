#include "data/text/word_encoder.hpp"

#include <algorithm>
#include <utility>

#include "core/encoding.hpp"
#include "core/log.hpp"
#include "data/text/unicode.hpp"

namespace keel::text {
namespace {

uint64_t character_pair(int32_t left, int32_t right) {
  return uint64_t{static_cast<uint32_t>(left)} << 32 | static_cast<uint32_t>(right);
}

}  // namespace

WordEncoder::WordEncoder(std::string name, const BpeSpec& spec)
    : name_(std::move(name)), spec_(spec), merger_(spec.merges) {
  if (spec.byte_level) return;
  std::vector<std::pair<int32_t, int32_t>> ends(spec.model_size);  // Each token's first and last character.
  for (const auto& [spelling, id] : spec.ids) {
    if (id >= spec.model_size) continue;
    const auto [first, length] = first_character(spelling);
    ends[id] = {first, first_character(trailing_character(spelling)).code_point};
    if (length < spelling.size()) continue;
    if (first >= std::ssize(character_ids_)) character_ids_.resize(first + 1, kNoToken);
    character_ids_[first] = id;
  }
  for (const Merge& merge : spec.merges)
    joined_.insert(character_pair(ends[merge.left].second, ends[merge.right].first));
  for (int byte = 0; byte < 256; ++byte) {
    if (spec.byte_ids[byte] == kNoToken && (byte >= 0x80 || id_of(byte) == kNoToken)) spells_everything_ = false;
  }
}

int32_t WordEncoder::id_of(int32_t code_point) const {
  return code_point >= 0 && code_point < std::ssize(character_ids_) ? character_ids_[code_point] : kNoToken;
}

bool WordEncoder::has_byte_tokens(std::string_view bytes) const {
  return std::ranges::all_of(bytes, [&](char byte) { return spec_.byte_ids[static_cast<uint8_t>(byte)] != kNoToken; });
}

bool WordEncoder::are_apart(std::string_view left, std::string_view right) const {
  const int32_t last = first_character(left).code_point;
  const int32_t first = first_character(right).code_point;
  const bool knows_last = id_of(last) != kNoToken;
  const bool knows_first = id_of(first) != kNoToken;
  if (!spells_everything_ && !(knows_last && knows_first)) return false;
  // Any other character becomes tokens that are spelled like <0xE2>.
  return !joined_.contains(character_pair(knows_last ? last : '>', knows_first ? first : '<'));
}

void WordEncoder::encode(std::string_view word, std::vector<int32_t>& ids) const {
  ids.clear();
  if (spec_.ignore_merges) {
    const auto whole = spec_.ids.find(spec_.byte_level ? byte_level_spelling(word) : std::string(word));
    if (whole != spec_.ids.end() && whole->second < spec_.model_size) return ids.push_back(whole->second);
  }
  spec_.byte_level ? spell_bytes(word, ids) : spell_characters(word, ids);
  merger_.merge(ids);
}

void WordEncoder::spell_bytes(std::string_view word, std::vector<int32_t>& ids) const {
  bool after_unknown = false;
  for (const char& byte : word) {
    const int32_t id = spec_.byte_ids[static_cast<uint8_t>(byte)];
    if (id != kNoToken) {
      ids.push_back(id);
    } else if (spec_.unknown == kNoToken) {
      report_missing({&byte, 1});
    } else if (!after_unknown || !spec_.fuse_unknown) {
      ids.push_back(spec_.unknown);
    }
    after_unknown = id == kNoToken;
  }
}

void WordEncoder::spell_characters(std::string_view word, std::vector<int32_t>& ids) const {
  // As in the `tokenizers` package, an unknown token waits for the next character that is not spelled as bytes.
  bool unknown_waits = false;
  while (!word.empty()) {
    const auto [code_point, length] = first_character(word);
    const std::string_view character = word.substr(0, length);
    word.remove_prefix(length);
    if (const int32_t id = id_of(code_point); id != kNoToken) {
      if (std::exchange(unknown_waits, false)) ids.push_back(spec_.unknown);
      ids.push_back(id);
    } else if (has_byte_tokens(character)) {
      for (const char byte : character) ids.push_back(spec_.byte_ids[static_cast<uint8_t>(byte)]);
    } else if (spec_.unknown == kNoToken) {
      report_missing(character);
    } else if (std::exchange(unknown_waits, true) && !spec_.fuse_unknown) {
      ids.push_back(spec_.unknown);
    }
  }
  if (unknown_waits) ids.push_back(spec_.unknown);
}

void WordEncoder::report_missing(std::string_view character) const {
  const auto byte = static_cast<uint8_t>(character.front());
  const std::string what = character.size() == 1 ? concat("the byte ", int{byte}) : concat('"', character, '"');
  const bool is_control = byte < ' ' && byte != '\n' && byte != '\t';  // It is no part of what a text says.
  require(is_control || spec_.leaves_out_missing, name_, " has no token for ", what,
          ". Use a tokenizer that has one, or to leave such characters out, set data.bad_characters (--bad-characters) "
          "to replace");
  if (reported_missing_[byte].exchange(true)) return;
  log::warning(name_, " has no token for ", what, "; it is left out wherever the text has it");
}

}  // namespace keel::text
