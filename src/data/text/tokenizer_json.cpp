#include "data/text/tokenizer_json.hpp"

#include <algorithm>
#include <charconv>
#include <unordered_set>
#include <utility>

#include "core/files.hpp"
#include "data/text/declared_tokens.hpp"
#include "data/text/tokenizer_steps.hpp"
#include "data/text/unicode.hpp"

namespace keel::text {
namespace {

/// Far above any real vocabulary; it bounds what a damaged id makes us allocate.
constexpr int64_t kMostIds = 1 << 22;

/// The byte that a token such as <0x0A> stands for.
std::optional<uint8_t> fallback_byte(std::string_view spelling) {
  if (spelling.size() != 6 || !spelling.starts_with("<0x") || spelling.back() != '>' ||
      spelling.find_first_not_of("0123456789ABCDEF", 3) != 5) {
    return std::nullopt;
  }
  uint8_t byte = 0;
  std::from_chars(&spelling[3], &spelling[5], byte, 16);
  return byte;
}

class SpecReader {
 public:
  explicit SpecReader(std::string name) : name_(std::move(name)) {}

  /// "truncation" and "padding" are left over from the last call before the file was saved, and so are ignored.
  BpeSpec read(const JsonField& root, const std::vector<DeclaredTokens::Token>& declared) {
    const JsonField model = root["model"];
    require(model.json().is_object(), name_, " is not a Hugging Face tokenizer.json: it has no \"model\"");
    check_model(model);
    read_normalizer(root["normalizer"], spec_);
    read_pre_tokenizer(root["pre_tokenizer"], spec_);
    byte_fallback_ = model["byte_fallback"].flag_or(false);
    decoder_ = read_decoder(root["decoder"], spec_, byte_fallback_);
    spec_.leading_space = decoder_.leading_space;
    spec_.ignore_merges = model["ignore_merges"].flag_or(false);
    read_vocabulary(model["vocab"]);
    if (std::ranges::count(spec_.byte_ids, kNoToken) > 0) read_unknown(model);
    read_merges(model["merges"]);
    if (root["added_tokens"].is_set()) {
      for (const JsonField& token : root["added_tokens"].items()) read_added_token(token);
    }
    add_declared(declared);
    read_post_processor(root["post_processor"], spec_);
    return std::move(spec_);
  }

 private:
  static void check_model(const JsonField& model) {
    if (model.json().contains("type")) {
      if (model["type"].text() != "BPE") model.refuse();
    } else if (!model.json().contains("merges")) {
      // Early files do not give the type, which then shows in their keys.
      const bool word_piece = model.json().contains("max_input_chars_per_word");
      const nlohmann::json type = {{"type", word_piece                         ? "WordPiece"
                                            : model["vocab"].json().is_array() ? "Unigram"
                                                                               : "WordLevel"}};
      JsonField(type, model.file(), "model").refuse();
    }
    for (const char* key : {"dropout", "continuing_subword_prefix", "end_of_word_suffix"}) {
      if (model[key].is_set()) model[key].refuse();
    }
  }

  /// Of a token that is not byte-level.
  [[nodiscard]] std::string decoded(const std::string& spelling) const {
    const std::optional<uint8_t> byte = decoder_.byte_fallback ? fallback_byte(spelling) : std::nullopt;
    return byte ? std::string(1, static_cast<char>(*byte)) : replaced(spelling, decoder_.space_marker, " ");
  }

  void read_vocabulary(const JsonField& vocabulary) {
    vocabulary.expect(vocabulary.json().is_object() && !vocabulary.json().empty(), "a map from tokens to ids");
    spec_.byte_ids.fill(kNoToken);
    spec_.ids.reserve(vocabulary.json().size());
    for (const auto& [spelling, value] : vocabulary.json().get_ref<const nlohmann::json::object_t&>()) {
      const int32_t id = checked_id(value, spelling);
      require(!spelling.empty(), name_, ": the token of id ", id, " is empty");
      if (std::cmp_greater_equal(id, spec_.tokens.size())) spec_.tokens.resize(id + 1);
      require(spec_.tokens[id].empty(), name_, ": id ", id, " is given to \"", spelling, "\" and to another token");
      if (spec_.byte_level) {
        // No merge leads to a token outside the byte alphabet. It is an added token, and stands for itself.
        const std::optional<std::string> bytes = byte_level_bytes(spelling);
        spec_.tokens[id] = bytes.value_or(spelling);
        if (bytes && bytes->size() == 1) spec_.byte_ids[static_cast<uint8_t>(bytes->front())] = id;
      } else {
        spec_.tokens[id] = decoded(spelling);
        if (const auto byte = fallback_byte(spelling); byte && byte_fallback_) spec_.byte_ids[*byte] = id;
      }
      spec_.ids.emplace(spelling, id);
    }
    spec_.model_size = static_cast<int32_t>(spec_.tokens.size());
  }

  void read_unknown(const JsonField& model) {
    if (spec_.byte_level && byte_fallback_) model["byte_fallback"].refuse("in a byte-level model that lacks bytes");
    const JsonField token = model["unk_token"];
    if (!token.is_set()) return;
    const auto found = spec_.ids.find(token.text());
    token.expect(found != spec_.ids.end(), "in model.vocab");
    spec_.unknown = found->second;
    spec_.fuse_unknown = model["fuse_unk"].flag_or(false);
  }

  /// A merge is written "left right" or ["left", "right"].
  void read_merges(const JsonField& merges) {
    merges.expect(merges.json().is_array(), "a list");
    for (const nlohmann::json& merge : merges.json()) {
      const size_t index = spec_.merges.size();
      std::vector<std::string> parts;
      if (merge.is_string()) {
        const auto& both = merge.get_ref<const std::string&>();
        const size_t space = both.find(' ');
        if (space != std::string::npos) parts = {both.substr(0, space), both.substr(space + 1)};
      } else if (merge.is_array() && merge.size() == 2 && merge[0].is_string() && merge[1].is_string()) {
        parts = {merge[0].get<std::string>(), merge[1].get<std::string>()};
      }
      require(parts.size() == 2, name_, ": model.merges[", index, "] must be two tokens");
      const auto id_of = [&](const std::string& token) {
        const auto found = spec_.ids.find(token);
        require(found != spec_.ids.end(), name_, ": model.merges[", index, "] needs \"", token,
                "\", which model.vocab lacks");
        return found->second;
      };
      spec_.merges.push_back({id_of(parts[0]), id_of(parts[1]), id_of(parts[0] + parts[1])});
    }
  }

  void read_added_token(const JsonField& token) {
    const std::string& text = token["content"].text();
    add({checked_id(token["id"].json(), text), text, token["special"].flag(), token["normalized"].flag(),
         token["lstrip"].flag_or(false), token["rstrip"].flag_or(false), token["single_word"].flag_or(false)},
        name_);
  }

  void add_declared(const std::vector<DeclaredTokens::Token>& declared) {
    std::unordered_set<std::string> known;
    for (const AddedToken& token : spec_.added) known.insert(token.text);
    for (const auto& [token, file] : declared) {
      if (known.insert(token.text).second) add(token, file);
    }
  }

  /// The `tokenizers` package assigns the ids in this way, whatever the file says.
  void add(AddedToken token, const std::string& file) {
    const std::string bytes = spec_.byte_level ? token.text : decoded(token.text);
    const auto [known, is_new] = spec_.ids.emplace(token.text, static_cast<int32_t>(spec_.tokens.size()));
    if (token.id == kNoToken) token.id = known->second;
    require(token.id == known->second, file, ": the added token \"", token.text, "\" has id ", token.id, ", but ",
            is_new ? "the next free id is " : "its id in the vocabulary is ", known->second);
    if (is_new) spec_.tokens.push_back(bytes);
    require(spec_.tokens[token.id] == bytes, file, ": the added token \"", token.text, "\" shares id ", token.id,
            " with a token of model.vocab that stands for other bytes");
    spec_.added.push_back(std::move(token));
  }

  [[nodiscard]] int32_t checked_id(const nlohmann::json& value, const std::string& token) const {
    if (value.is_number_unsigned() && value.get<uint64_t>() < kMostIds) return value.get<int32_t>();
    throw InputError(name_, ": the id of \"", token, "\" must be from 0 to ", with_commas(kMostIds - 1), ", but is ",
                     JsonField(value, name_).shown());
  }

  std::string name_;
  bool byte_fallback_ = false;
  Decoder decoder_;
  BpeSpec spec_;
};

/// A tokenizer.json does not say which token ends a document. Without `declared_tokens`, one like GPT-2's goes by the
/// usual names alone.
std::optional<int32_t> find_end_of_text(const BpeSpec& spec, const DeclaredTokens& declared, bool declared_tokens) {
  const bool by_name = spec.is_like_gpt2();
  if (const JsonField token = declared.end_of_text(declared_tokens); token.is_set() && (declared_tokens || !by_name)) {
    const auto found = spec.ids.find(token.text());
    token.expect(found != spec.ids.end(), "a token of tokenizer.json");
    return found->second;
  }
  for (const char* name : {"<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", "[EOS]"}) {
    const auto found = std::ranges::find(spec.added, name, &AddedToken::text);
    // In Gemma 3, </s> is an HTML tag.
    if (found != spec.added.end() && (by_name || found->special)) return found->id;
  }
  return std::nullopt;
}

}  // namespace

BpeSpec read_tokenizer_json(const fs::path& path, bool declared_tokens) {
  const std::string name = path.string();
  require(path.extension() != ".model", name,
          " is a SentencePiece or tiktoken model, which keel does not support; use the model's tokenizer.json");
  const DeclaredTokens declared(path);
  BpeSpec spec = SpecReader(name).read(JsonField(read_json_file(path), name),
                                       declared_tokens ? declared.added() : std::vector<DeclaredTokens::Token>());
  spec.end_of_text = find_end_of_text(spec, declared, declared_tokens);
  return spec;
}

}  // namespace keel::text
