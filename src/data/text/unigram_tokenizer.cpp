#include "data/text/unigram_tokenizer.hpp"

#include <openssl/evp.h>
#include <sentencepiece_processor.h>

#include <algorithm>
#include <array>
#include <bit>

#include "core/characters.hpp"
#include "core/error.hpp"
#include "core/json.hpp"
#include "core/sha256.hpp"
#include "data/text/tokenizer_files.hpp"

namespace keel::text {
namespace {

constexpr std::string_view kSpaceMark = "\u2581";

// The library takes a model only as a protocol buffer, and keeps the classes for those to itself. The numbers of the
// fields are those of its sentencepiece_model.proto.
std::string varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7U) bytes += static_cast<char>((value & 0x7fU) | 0x80U);
  return bytes + static_cast<char>(value);
}

std::string bytes_field(uint64_t number, const std::string& bytes) {
  return varint(number << 3U | 2U) + varint(bytes.size()) + bytes;
}

enum class PieceType : uint8_t { normal = 1, unknown = 2, control = 3 };

std::string piece_field(const std::string& text, float score, PieceType type) {
  const auto bytes = std::bit_cast<std::array<char, 4>>(score);
  return bytes_field(1, bytes_field(1, text) + varint(2U << 3U | 5U) + std::string(bytes.data(), bytes.size()) +
                            varint(3U << 3U) + varint(static_cast<uint64_t>(type)));
}

/// The rules of the normalizer. Those about spaces are the library's own.
std::string character_map(const Json& normalizer, const std::string& name) {
  std::string map;
  for (const Json& step :
       normalizer.is_null() ? Json::array() : normalizer.value("normalizers", Json::array({normalizer}))) {
    const std::string type = step.at("type");
    require(type == "Precompiled" || type == "Strip" ||
                (type == "Replace" && step.at("pattern").value("Regex", "") == " {2,}"),
            name, ": keel has no ", type, " normalizer for a Unigram model");
    if (type != "Precompiled") continue;
    const std::string text = step.at("precompiled_charsmap");
    map.resize(text.size());
    const int size =
        EVP_DecodeBlock(reinterpret_cast<unsigned char*>(map.data()),
                        reinterpret_cast<const unsigned char*>(text.data()), static_cast<int>(text.size()));
    const auto padding = std::ranges::count(text, '=');
    require(size >= padding, name, " is damaged: its precompiled_charsmap is no base64");
    map.resize(size - padding);
  }
  return map;
}

void replace_all(std::string& text, std::string_view piece, std::string_view other) {
  for (size_t at = text.find(piece); at != std::string::npos; at = text.find(piece, at + other.size()))
    text.replace(at, piece.size(), other);
}

}  // namespace

UnigramTokenizer::UnigramTokenizer(const fs::path& file)
    : processor_(std::make_shared<sentencepiece::SentencePieceProcessor>()) {
  const std::string name = file;
  const TokenizerFiles files = read_tokenizer_files(name);
  const Json json = parse_json(files.at("tokenizer.json"), name);
  cleans_up_ = parse_companion(files, "tokenizer_config.json", file.parent_path())
                   .value("clean_up_tokenization_spaces", Json()) == true;
  std::string proto;
  reading_fields(name, [&] {
    const Json& model = json.at("model");
    require(model.value("type", "Unigram") == "Unigram" && !model.value("byte_fallback", false), name,
            ": expected a Unigram model without byte fallback, as T5 has");
    unknown_ = model.at("unk_id");
    std::map<int32_t, std::string> by_id;
    for (const Json& token : json.at("added_tokens")) by_id[token.at("id")] = token.at("content");
    for (const Json& entry : model.at("vocab")) {
      const auto id = static_cast<int32_t>(pieces_.size());
      proto += piece_field(pieces_.emplace_back(entry.at(0)), entry.at(1),
                           id == unknown_       ? PieceType::unknown
                           : by_id.contains(id) ? PieceType::control
                                                : PieceType::normal);
    }
    for (const auto& [id, content] : by_id) {
      require(id >= 0 && id <= size() && !content.empty(), name,
              " is damaged: an added token is empty, or leaves a gap before its id ", id);
      if (id == size()) pieces_.push_back(content);
      added_[content] = id;
    }
    proto += bytes_field(3, bytes_field(2, character_map(json.at("normalizer"), name)));
    fingerprint_ = sha256_hex(proto + Json(added_).dump());
  });
  const auto status = processor_->LoadFromSerializedProto(proto);
  require(status.ok(), name, " is damaged: ", status.ToString());
}

std::vector<int32_t> UnigramTokenizer::encode(std::string_view text) const {
  std::vector<int32_t> ids;
  size_t start = 0;
  const auto add_up_to = [&](size_t end) {
    std::string piece(text.substr(start, end - start));
    std::ranges::replace_if(piece, [](char c) { return is_one_of(c, "\t\n\r"); }, ' ');  // Even without a normalizer.
    std::ranges::copy(processor_->EncodeAsIds(piece), std::back_inserter(ids));
  };
  for (size_t at = 0; at < text.size(); ++at) {
    const auto first = added_.lower_bound(std::string(1, text[at]) + '\xff');
    for (auto token = first; token != added_.end() && token->first[0] == text[at]; ++token) {
      if (!text.substr(at).starts_with(token->first)) continue;
      add_up_to(at);
      ids.push_back(token->second);
      start = at + token->first.size();
      at = start - 1;
      break;
    }
  }
  add_up_to(text.size());
  return ids;
}

std::string UnigramTokenizer::decode(std::span<const int32_t> ids) const {
  std::string text;
  for (const int32_t id : ids) text += id < size() ? pieces_[id] : "";
  if (text.starts_with(kSpaceMark)) text.erase(0, kSpaceMark.size());
  replace_all(text, kSpaceMark, " ");
  if (!cleans_up_) return text;
  for (const std::string_view spaced : {" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're"})
    replace_all(text, spaced, trimmed(spaced));
  return text;
}

}  // namespace keel::text
