#include "data/text/declared_tokens.hpp"

#include <algorithm>
#include <charconv>

#include "core/files.hpp"

namespace keel::text {
namespace {

/// A token is given as its text, or as an object with its flags.
JsonField content_of(const JsonField& token) { return token.json().is_object() ? token["content"] : token; }

DeclaredTokens::Token declared_token(const JsonField& token, int32_t id, bool is_special) {
  const bool special = is_special || token["special"].flag_or(false);
  return {{id, content_of(token).text(), special, token["normalized"].flag_or(!special), token["lstrip"].flag_or(false),
           token["rstrip"].flag_or(false), token["single_word"].flag_or(false)},
          token.file()};
}

int32_t declared_id(const std::string& number, const std::string& file) {
  int32_t id = kNoToken;
  const char* end = number.data() + number.size();
  require(std::from_chars(number.data(), end, id).ptr == end && id >= 0, file, ": expected a token's id, found ",
          number);
  return id;
}

}  // namespace

DeclaredTokens::DeclaredTokens(const fs::path& tokenizer_json) {
  if (tokenizer_json.filename() != "tokenizer.json") return;
  const auto read = [&](const char* name) {
    const fs::path path = tokenizer_json.parent_path() / name;
    return File{path, fs::exists(path) ? read_json_file(path) : nlohmann::json()};
  };
  config_ = read("tokenizer_config.json");
  if (config_.json.contains("added_tokens_decoder")) return;  // It has taken the place of the other two.
  special_map_ = read("special_tokens_map.json");
  added_ = read("added_tokens.json");
}

JsonField DeclaredTokens::special(const std::string& key) const {
  return (special_map_.root()[key].is_set() ? special_map_ : config_).root()[key];
}

JsonField DeclaredTokens::end_of_text(bool from_any_file) const {
  const JsonField own = config_.root()["eos_token"];
  return content_of(own.is_set() || !from_any_file ? own : special("eos_token"));
}

std::vector<DeclaredTokens::Token> DeclaredTokens::numbered() const {
  std::vector<Token> tokens;
  const JsonField decoder = config_.root()["added_tokens_decoder"];
  decoder.expect(decoder.json().is_null() || decoder.json().is_object(), "a map from ids to tokens");
  for (const auto& item : decoder.json().items())
    tokens.push_back(declared_token(decoder[item.key()], declared_id(item.key(), config_.name), false));
  require(added_.json.is_null() || added_.json.is_object(), added_.name, " must hold a map from tokens to ids");
  for (const auto& item : added_.json.items()) {
    const nlohmann::json text = item.key();
    tokens.push_back(declared_token({text, added_.name, "a token"},
                                    declared_id(JsonField(item.value(), added_.name).shown(), added_.name), false));
  }
  std::ranges::sort(tokens, {}, [](const Token& one) { return one.token.id; });
  return tokens;
}

std::vector<DeclaredTokens::Token> DeclaredTokens::added() const {
  std::vector<Token> tokens = numbered();
  const auto add_special = [&](const JsonField& field) {
    if (!field.is_set()) return;
    const Token named = declared_token(field, kNoToken, true);
    const auto known = std::ranges::find(tokens, named.token.text, [](const Token& one) { return one.token.text; });
    if (known == tokens.end()) return tokens.push_back(named);
    known->token.special = true;
    if (known->file == added_.name) known->token.normalized = false;
  };
  for (const char* kind : {"bos", "eos", "unk", "sep", "pad", "cls", "mask"})
    add_special(special(concat(kind, "_token")));
  for (const char* key : {"additional_special_tokens", "extra_special_tokens"}) {
    const JsonField more = special(key);
    if (more.json().is_object()) {
      for (const auto& item : more.json().items()) add_special(more[item.key()]);
    } else if (more.is_set()) {
      std::ranges::for_each(more.items(), add_special);
    }
  }
  return tokens;
}

}  // namespace keel::text
