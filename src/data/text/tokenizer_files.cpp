#include "data/text/tokenizer_files.hpp"

#include "data/text/tokenizer_json.hpp"
#include "data/text/whole_file.hpp"

namespace keel::text {
namespace {

constexpr const char* kBytesEndOfText = "<|endoftext|>";

fs::path tokenizer_json_path(const std::string& name) {
  return fs::is_directory(name) ? fs::path(name) / "tokenizer.json" : fs::path(name);
}

Json added_token_json(const AddedToken& token) {
  return {{"content", token.text},  {"single_word", token.single_word}, {"lstrip", token.lstrip},
          {"rstrip", token.rstrip}, {"normalized", token.normalized},   {"special", token.special}};
}

/// A tokenizer.json with the ids of "bytes".
std::string bytes_tokenizer_json() {
  Json vocabulary = {{kBytesEndOfText, 0}};
  for (int byte = 1; byte < 256; ++byte)
    vocabulary[byte_level_spelling(std::string(1, static_cast<char>(byte)))] = byte;
  const Json byte_level = {
      {"type", "ByteLevel"}, {"add_prefix_space", false}, {"trim_offsets", false}, {"use_regex", true}};
  Json end_of_text = {{"id", 0}};
  end_of_text.update(added_token_json({.text = kBytesEndOfText, .special = true}));
  return Json{{"version", "1.0"},
              {"added_tokens", Json::array({end_of_text})},
              {"pre_tokenizer", byte_level},
              {"decoder", byte_level},
              {"model", {{"type", "BPE"}, {"vocab", vocabulary}, {"merges", Json::array()}}}}
             .dump(1) +
         "\n";
}

/// Names the special tokens that a class of transformers would have supplied, and makes the added ones those of `spec`.
void describe_tokens(const BpeSpec& spec, bool lists_added, Json& config) {
  for (const AddedToken& token : spec.added) {
    if (token.id == spec.end_of_text) config.emplace("eos_token", token.text);
    if (spec.prefix_ids == std::vector{token.id}) config.emplace("bos_token", token.text);
  }
  // Version 4 writes this key into the pre-tokenizer.
  if (spec.byte_level) config["add_prefix_space"] = spec.prepend_scheme != PrependScheme::never;
  if (!lists_added) return;
  Json::object_t added;
  added.reserve(spec.added.size());
  for (const AddedToken& token : spec.added) added.emplace_back(std::to_string(token.id), added_token_json(token));
  config["added_tokens_decoder"] = std::move(added);
}

/// Those that lie in `folder`.
TokenizerFiles read_companions(const fs::path& folder) {
  TokenizerFiles files;
  for (const char* name : std::span(kTokenizerFileNames).subspan(1)) {
    if (fs::exists(folder / name)) files[name] = read_whole(folder / name, kTokenizerLimit);
  }
  return files;
}

bool has_template(const Json& config) { return !config.value("chat_template", Json()).is_null(); }

}  // namespace

TokenizerFiles read_tokenizer_files(const std::string& name) {
  if (name == "bytes") return {};
  const fs::path main = tokenizer_json_path(name);
  // What lies beside a file of another name may belong to another tokenizer.
  TokenizerFiles files = main.filename() == "tokenizer.json" ? read_companions(main.parent_path()) : TokenizerFiles();
  files["tokenizer.json"] = read_whole(main, kTokenizerLimit);
  return files;
}

Json parse_companion(const TokenizerFiles& files, const char* name, const fs::path& folder) {
  if (!files.contains(name)) return Json::object();
  const std::string source = folder / name;
  Json json = parse_json(TextDecoder(source, std::nullopt).decode(files.at(name), true), source);
  require(json.is_object(), source, " must hold a JSON object, but holds a ", json.type_name());
  return json;
}

void keep_chat_template(const fs::path& model, const Tokenizer& tokenizer, TokenizerFiles& files) {
  const TokenizerFiles models_files = read_companions(model);
  Json theirs = parse_companion(models_files, "special_tokens_map.json", model);
  theirs.update(parse_companion(models_files, "tokenizer_config.json", model));
  const Json named = parse_companion(files, "special_tokens_map.json", "");
  const Json given = parse_companion(files, "tokenizer_config.json", "");
  Json config = given;
  if (!has_template(given) && !files.contains("chat_template.jinja")) {
    if (has_template(theirs)) config["chat_template"] = theirs["chat_template"];
    if (models_files.contains("chat_template.jinja"))
      files["chat_template.jinja"] = models_files.at("chat_template.jinja");
  }
  for (const auto& item : theirs.items()) {
    const Json token = item.value().is_object() ? item.value().value("content", Json()) : item.value();
    if (item.key().ends_with("_token") && token.is_string() && !named.contains(item.key()) &&
        tokenizer.token_id(token.get<std::string>()))
      config.emplace(item.key(), token.get<std::string>());
  }
  if (config != given) files["tokenizer_config.json"] = json_text(config);
}

TokenizerFiles exported_tokenizer(const std::string& name, const TokenizerOptions& options) {
  TokenizerFiles files = read_tokenizer_files(name);
  Json config = files.contains("tokenizer_config.json")
                    ? parse_companion(files, "tokenizer_config.json", tokenizer_json_path(name).parent_path())
                    : Json{{"clean_up_tokenization_spaces", false}};
  // A family's own class rebuilds the rules as it knows them. This one takes tokenizer.json as it is.
  config["tokenizer_class"] = "PreTrainedTokenizerFast";
  // In version 4 that class would add token_type_ids, which GPT-2 takes for tokens and other models refuse.
  config["model_input_names"] = {"input_ids", "attention_mask"};
  // Version 5 writes a list under this key, where version 4 expects a map. Both read the older key.
  if (const Json extra = config.value("extra_special_tokens", Json()); extra.is_array()) {
    config["additional_special_tokens"] = extra;
    config.erase("extra_special_tokens");
  }
  for (const char* key : {"auto_map", "split_special_tokens"}) config.erase(key);
  // transformers writes "no limit" as an integer of 31 digits, which would come out of here as a float.
  if (config.value("model_max_length", Json()).is_number_float()) config.erase("model_max_length");
  if (name == "bytes") {
    files["tokenizer.json"] = bytes_tokenizer_json();
    config["eos_token"] = kBytesEndOfText;
  } else {
    describe_tokens(read_tokenizer_json(tokenizer_json_path(name), options.declared_tokens),
                    config.contains("added_tokens_decoder") || files.contains("added_tokens.json"), config);
  }
  files["tokenizer_config.json"] = json_text(config);
  return files;
}

}  // namespace keel::text
