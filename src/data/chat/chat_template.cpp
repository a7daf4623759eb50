#include "data/chat/chat_template.hpp"

#include "core/sha256.hpp"
#include "data/chat/json_lines.hpp"
#include "data/text/tokenizer_files.hpp"
#include "data/text/whole_file.hpp"

namespace keel::chat {
namespace {

/// Adds bos_token, eos_token and their like, each of which a file gives as a string or as {"content": ...}.
void add_special_tokens(const Json& file, Json& variables) {
  if (!file.is_object()) return;
  for (const auto& item : file.items()) {
    const Json token = item.value().is_object() ? item.value().value("content", Json()) : item.value();
    if (item.key().ends_with("_token") && token.is_string()) variables[item.key()] = token;
    if (item.key() == "extra_special_tokens") add_special_tokens(item.value(), variables);
  }
}

/// By name, from a tokenizer_config.json that has one template, or a list of named ones.
Json listed_templates(const Json& config, const std::string& file) {
  if (!config["chat_template"].is_array()) return {{"default", field(config, "chat_template", "", file)}};
  Json templates = Json::object();
  const std::string place = file + ": chat_template";
  for (const Json& entry : config["chat_template"]) {
    const std::string name = field(entry, "name", "", place);
    if (name == "default" || name == "tool_use") templates[name] = field(entry, "template", "", place);
  }
  require(templates.contains("default"), place, " lists none that is named \"default\"; set data.chat_template");
  return templates;
}

bool has_own_template(const text::TokenizerFiles& files, const Json& config) {
  return files.contains("chat_template.jinja") ||
         (config.contains("chat_template") && !config["chat_template"].is_null());
}

struct Boundary {
  size_t tokens;  ///< That lie wholly before it.
  bool splits_token;
};

/// Where `start`, with which a text begins, ends among the text's `ids`.
Boundary boundary(const text::Tokenizer& tokenizer, const std::vector<int32_t>& ids, std::string_view start) {
  const std::vector<int32_t> own = tokenizer.encode(start);
  size_t tokens = std::ranges::mismatch(ids, own).in1 - ids.begin();
  // The last word of `start` may be cut into other tokens once more text follows it.
  std::string rest = tokenizer.decode(std::span(own).subspan(tokens));
  for (; !rest.empty() && tokens < ids.size(); ++tokens) {
    const std::string next = tokenizer.decode({&ids[tokens], 1});
    if (!rest.starts_with(next)) return {tokens, true};
    rest.erase(0, next.size());
  }
  return {tokens, false};
}

}  // namespace

bool has_template(const TemplateOptions& options) {
  const text::TokenizerFiles files = text::read_tokenizer_files(options.tokenizer);
  return !options.file.empty() ||
         has_own_template(
             files, text::parse_companion(files, "tokenizer_config.json", fs::path(options.tokenizer).parent_path()));
}

ChatTemplate::ChatTemplate(const TemplateOptions& options, const text::Tokenizer& tokenizer, const std::string& place)
    : tokenizer_(tokenizer), stop_tokens_(options.stop_tokens) {
  const text::TokenizerFiles files = text::read_tokenizer_files(options.tokenizer);
  const fs::path given = options.tokenizer;
  const fs::path folder = fs::is_directory(given) ? given : given.parent_path();
  const Json config = text::parse_companion(files, "tokenizer_config.json", folder);
  Json variables = Json::object();
  if (const auto id = tokenizer.end_of_text()) variables["eos_token"] = tokenizer.decode({&*id, 1});
  add_special_tokens(text::parse_companion(files, "special_tokens_map.json", folder), variables);
  add_special_tokens(config, variables);

  Json templates;
  if (!options.file.empty() || files.contains("chat_template.jinja")) {
    name_ = options.file.empty() ? folder / "chat_template.jinja" : options.file;
    templates["default"] = text::read_whole_text(name_, text::kSettingsLimit);
  } else {
    require(has_own_template(files, config), place, ": conversations need a chat template, and the tokenizer ",
            options.tokenizer, " has none; name a Jinja file with --set data.chat_template=FILE");
    name_ = folder / "tokenizer_config.json";
    templates = listed_templates(config, name_);
  }
  setup_ = {{"templates", templates}, {"variables", variables}, {"date", options.date}, {"seconds", kRenderSeconds}};
}

std::string ChatTemplate::fingerprint() const {
  return sha256_hex(concat(tokenizer_.fingerprint(), Json(stop_tokens_), json_text(setup_), JinjaProcess::script()));
}

Json ChatTemplate::call(const char* method, const Json& conversation, const Strings& arguments,
                        const std::string& place) {
  const std::string context = concat(place, ": cannot apply the chat template of ", name_);
  if (!process_) {
    process_ = std::make_unique<JinjaProcess>();
    process_->call(setup_, context);
  }
  return process_->call({{"method", method}, {"conversation", conversation}, {"arguments", arguments}}, context);
}

Json ChatTemplate::named_sources() const {
  Json list;
  for (const auto& item : setup_["templates"].items())
    list.push_back({{"name", item.key()}, {"template", item.value()}});
  return list;
}

std::string ChatTemplate::prompt_text(const Json& conversation, const std::string& place) {
  return call("prompt", conversation, {}, place);
}

std::vector<int32_t> ChatTemplate::prompt(const Json& conversation, const std::string& place) {
  std::vector<int32_t> ids = tokenizer_.encode_at(prompt_text(conversation, place), place);
  require(!ids.empty(), place, ": the chat template of ", name_, " gives no text");
  return ids;
}

std::optional<int32_t> ChatTemplate::end_token(const Json& conversation, const std::string& place) {
  if (end_token_) return end_token_;
  const std::vector<int32_t> ids =
      tokenizer_.encode_at(call("after_answer", conversation, {}, place).get<std::string>(), place);
  const auto found = std::ranges::find_if(
      ids, [&](int32_t id) { return tokenizer_.is_special(id) || std::ranges::count(stop_tokens_, id) > 0; });
  if (found != ids.end()) end_token_ = *found;
  return end_token_;
}

std::vector<TokenizedConversation> ChatTemplate::tokenize(const Json& conversation, bool is_literal,
                                                          const std::string& place) {
  const Json& messages = conversation["messages"];
  const auto answer = std::find_if(messages.begin(), messages.end(),
                                   [](const Json& message) { return message["role"] == "assistant"; });
  if (answer == messages.end()) return {};
  Json question = conversation;
  question["messages"] = Json::array_t(messages.begin(), answer);
  const std::optional<int32_t> end = end_token(question, place);
  require(end.has_value(), place, ": the chat template of ", name_,
          " writes no special token after the assistant's answer, so the model could not learn to stop. Write "
          "{{ eos_token }} there, or list the token that ends a turn in model.stop_tokens");

  std::vector<TokenizedConversation> sequences;
  for (const Json& pieces :
       call(is_literal ? "as_rendered" : "as_generated", conversation, {tokenizer_.decode({&*end, 1})}, place))
    sequences.push_back(encode(pieces, place));
  return sequences;
}

TokenizedConversation ChatTemplate::encode(const Strings& pieces, const std::string& place) const {
  const std::string text = join(pieces, "");
  TokenizedConversation result{tokenizer_.encode_at(text, place)};
  result.learned.resize(result.ids.size());
  size_t bytes = 0;
  const auto after = [&](const std::string& piece) {
    return boundary(tokenizer_, result.ids, std::string_view(text).substr(0, bytes += piece.size()));
  };
  // A token that is partly the assistant's is learned.
  for (size_t i = 0; i + 1 < pieces.size(); i += 2) {
    const Boundary from = after(pieces[i]);
    const Boundary to = after(pieces[i + 1]);
    for (size_t token = from.tokens; token < to.tokens + (to.splits_token ? 1 : 0); ++token)
      result.learned[token] = true;
  }
  return result;
}

}  // namespace keel::chat
