#pragma once

#include "data/text/bpe_spec.hpp"
#include "data/text/json_field.hpp"

namespace keel::text {

/// What tokenizer_config.json, special_tokens_map.json and added_tokens.json say of the tokenizer.json beside them.
class DeclaredTokens {
 public:
  /// A file of another name has no companions: what lies beside it may belong to another tokenizer.
  explicit DeclaredTokens(const std::filesystem::path& tokenizer_json);

  struct Token {
    AddedToken token;  ///< Its id is kNoToken if the file gives none.
    std::string file;
  };

  /// Those that `transformers` adds to the tokenizer if it lacks them, in that order.
  [[nodiscard]] std::vector<Token> added() const;
  /// The eos_token, or a null. Without `from_any_file`, only tokenizer_config.json has a say.
  [[nodiscard]] JsonField end_of_text(bool from_any_file) const;

 private:
  struct File {
    [[nodiscard]] JsonField root() const { return {json, name}; }

    std::string name;
    nlohmann::json json;  ///< Null if there is no such file.
  };

  [[nodiscard]] JsonField special(const std::string& key) const;
  [[nodiscard]] std::vector<Token> numbered() const;

  File config_;
  File special_map_;
  File added_;
};

}  // namespace keel::text
