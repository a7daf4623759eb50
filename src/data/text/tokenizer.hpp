#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/encoding.hpp"

namespace keel::text {

/// Turns text into ids and back. Every method may be called from several threads at once.
class Tokenizer {
 public:
  virtual ~Tokenizer() = default;

  /// Adds no token of its own. Bytes that are not UTF-8 are encoded like rare punctuation. Throws InputError for
  /// a character without a token, unless it is a control character or TokenizerOptions allow it.
  [[nodiscard]] virtual std::vector<int32_t> encode(std::string_view text) const = 0;
  /// The same, with `place` at the start of that error.
  [[nodiscard]] std::vector<int32_t> encode_at(std::string_view text, const std::string& place) const;
  /// What the post-processor puts before and after a text.
  [[nodiscard]] virtual std::span<const int32_t> prefix_ids() const { return {}; }
  [[nodiscard]] virtual std::span<const int32_t> suffix_ids() const { return {}; }
  /// Puts prefix_ids() before the ids of a text, unless the text spells them out.
  void add_missing_prefix(std::vector<int32_t>& ids) const;

  /// Raw bytes, which may end inside a character (see Utf8Stream) and can be joined token by token. Special tokens are
  /// spelled out. Throws InputError for an id outside [0, size()).
  [[nodiscard]] virtual std::string decode(std::span<const int32_t> ids) const = 0;
  /// Like `decode`, for ids that start a text: without the space that a SentencePiece tokenizer puts before one.
  [[nodiscard]] virtual std::string decode_text(std::span<const int32_t> ids) const { return decode(ids); }

  /// Of an added token or an entry of the vocabulary, as tokenizer.json spells it.
  [[nodiscard]] virtual std::optional<int32_t> token_id(std::string_view content) const = 0;
  /// Whether `id` is an added token marked `special`. Throws InputError outside [0, size()).
  [[nodiscard]] virtual bool is_special(int32_t id) const = 0;

  /// The highest id + 1, added tokens included.
  [[nodiscard]] virtual int64_t size() const = 0;
  /// How many bytes of text `id` stands for; 0 for a special token. Throws InputError outside [0, size()).
  [[nodiscard]] virtual int64_t token_bytes(int32_t id) const = 0;
  /// The token that ends a document.
  [[nodiscard]] virtual std::optional<int32_t> end_of_text() const = 0;
  /// Up to 64 characters that change with the vocabulary and the rules, but not with a file's name or layout.
  [[nodiscard]] virtual std::string fingerprint() const = 0;

  /// A length n, near the end of `text`, at which it can be cut whatever follows it:
  /// encode(text + more) = encode(text[:n]) + encode_after_cut(text[n:] + more). It is 0 if no such place is near.
  [[nodiscard]] virtual size_t safe_cut(std::string_view text) const = 0;
  /// Like `encode`, but without the space that some tokenizers put before a text.
  [[nodiscard]] virtual std::vector<int32_t> encode_after_cut(std::string_view text) const { return encode(text); }
  /// False if `safe_cut` is always 0, as with a pattern that keel does not know.
  [[nodiscard]] virtual bool has_safe_cuts() const { return true; }

 protected:
  /// `id`, or an InputError if it is outside [0, size()).
  [[nodiscard]] int32_t checked(int32_t id) const;
};

struct TokenizerOptions {
  /// Whether the tokens count that only the files beside tokenizer.json declare, and whether their eos_token ends a
  /// document also under GPT-2's rules.
  bool declared_tokens = true;
  BadCharacters bad_characters = BadCharacters::stop;  ///< With `replace`, one without a token is left out.
};

/// `name` is "bytes", a Hugging Face tokenizer.json, or a folder that has one. "bytes" has 256 ids, and id 0 (NUL)
/// ends a document. Throws InputError for a tokenizer that is not supported, naming the part that is not.
std::unique_ptr<Tokenizer> load_tokenizer(const std::string& name, const TokenizerOptions& options = {});

}  // namespace keel::text
