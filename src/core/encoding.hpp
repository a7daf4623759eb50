#pragma once

#include <iconv.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace keel {

inline constexpr char32_t kReplacementCharacter = 0xfffd;

struct Utf8Character {
  int32_t code_point;  ///< -1 if the bytes are not UTF-8; the length is then 1.
  size_t length;
};

/// The character that `bytes`, which are not empty, start with.
Utf8Character first_character(std::string_view bytes);
void append_utf8(std::string& out, char32_t code_point);
/// How many leading bytes of `bytes` are well-formed UTF-8.
size_t valid_utf8_prefix(std::string_view bytes);
inline bool is_continuation(char byte) { return (static_cast<unsigned char>(byte) & 0xc0) == 0x80; }

/// What becomes of bytes that are not valid in a file's encoding, and of characters that a tokenizer cannot spell.
enum class BadCharacters { stop, replace };

/// Turns the bytes of one file into UTF-8 text without a byte-order mark, with "\n" for every line end.
class TextDecoder {
 public:
  /// `name` is for messages. `encoding` is the value of data.encoding, and nothing for a file that this key does not
  /// govern, which is UTF-8. A byte-order mark overrides both. Throws InputError for an unknown encoding.
  TextDecoder(std::string name, const std::optional<std::string>& encoding, BadCharacters bad = BadCharacters::stop);

  /// The characters that `bytes` complete. The first block must be the whole file or at least 512 bytes. Throws
  /// InputError for binary data, and for an invalid byte unless that is to be replaced by U+FFFD.
  std::string decode(std::string_view bytes, bool is_last);

  [[nodiscard]] int64_t invalid_bytes() const { return invalid_bytes_; }
  /// What to tell the user about the invalid bytes so far; empty if there were none.
  [[nodiscard]] std::string warning() const;

 private:
  void open(const std::string& encoding);
  void inspect_start(std::string_view bytes);
  void append(std::string& text, char32_t code_point);
  void append_invalid(std::string& text, size_t bytes);
  [[nodiscard]] const char* remedy() const;

  std::string name_;
  bool is_configurable_;
  BadCharacters bad_;
  std::string encoding_;
  std::unique_ptr<void, int (*)(iconv_t)> converter_{nullptr, iconv_close};
  size_t unit_bytes_ = 1;   ///< Of a code unit: 2 in UTF-16.
  std::string unfinished_;  ///< The start of a character that the next block completes.
  char32_t previous_ = 0;   ///< 0 before the first character.
  bool inspected_ = false;
  int64_t line_ = 1;
  int64_t invalid_bytes_ = 0;
  int64_t first_invalid_line_ = 0;
};

struct DecodedText {
  std::string text;  ///< Every line ends in "\n".
  int64_t invalid_bytes = 0;
};

/// A whole file in which an invalid byte may be harmless, as in a comment or a cell that is not used. It becomes
/// U+FFFD, with a warning.
DecodedText decode_text(std::string_view bytes, const std::string& name,
                        const std::optional<std::string>& encoding = std::nullopt);

}  // namespace keel
