#pragma once

#include "data/chat/jinja_process.hpp"
#include "data/text/tokenizer.hpp"

namespace keel::chat {

struct TemplateOptions {
  std::string tokenizer;  ///< As load_tokenizer() takes it. The files beside it hold the template and special tokens.
  fs::path file;          ///< A template to use instead.
  std::vector<int64_t> stop_tokens;  ///< These may end a turn, besides the special tokens.
  std::string date;                  ///< What strftime_now() takes for today, such as 2024-07-26; by default today.
};

bool has_template(const TemplateOptions& options);

struct TokenizedConversation {
  std::vector<int32_t> ids;
  std::vector<bool> learned;  ///< For each id, whether the assistant wrote it.
};

/// A model's chat template. Python starts at the first rendering. A conversation is what read_conversation() returns,
/// and every fault is an InputError that begins with its `place`.
class ChatTemplate {
 public:
  /// Throws an InputError that begins with `place` if there is no template.
  ChatTemplate(const TemplateOptions& options, const text::Tokenizer& tokenizer, const std::string& place);

  /// The conversation, and the opening of the assistant's next turn.
  std::vector<int32_t> prompt(const Json& conversation, const std::string& place);
  std::string prompt_text(const Json& conversation, const std::string& place);
  /// The token that would end that turn, if the template writes one. The first that is found serves from then on.
  std::optional<int32_t> end_token(const Json& conversation, const std::string& place);
  /// Each of the assistant's turns is learned, from where its prompt ends up to and including the end token.
  /// A turn whose prompt does not continue the text so far starts another sequence, and a message that the template
  /// loses is an error. If it `is_literal`, the conversation is rendered once, as a whole.
  std::vector<TokenizedConversation> tokenize(const Json& conversation, bool is_literal, const std::string& place);

  [[nodiscard]] std::optional<int32_t> known_end_token() const { return end_token_; }
  [[nodiscard]] const text::Tokenizer& tokenizer() const { return tokenizer_; }
  /// A list of each template's `name` and `template`.
  [[nodiscard]] Json named_sources() const;
  /// Of all that the result depends on, other than the conversation.
  [[nodiscard]] std::string fingerprint() const;

 private:
  /// Of `pieces` that are in turn context and to be learned.
  [[nodiscard]] TokenizedConversation encode(const Strings& pieces, const std::string& place) const;
  Json call(const char* method, const Json& conversation, const Strings& arguments, const std::string& place);

  const text::Tokenizer& tokenizer_;
  std::vector<int64_t> stop_tokens_;
  std::string name_;  ///< The template's file.
  Json setup_;        ///< The first request.
  std::unique_ptr<JinjaProcess> process_;
  std::optional<int32_t> end_token_;
};

}  // namespace keel::chat
