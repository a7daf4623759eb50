#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace keel::text {

inline constexpr int32_t kNoToken = -1;

/// The pattern of OpenAI's GPT-2 encoder, which the ByteLevel pre-tokenizer applies.
inline constexpr const char* kGpt2Pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
/// The patterns of the Digits pre-tokenizer.
inline constexpr const char* kEachDigitPattern = R"(\p{N})";
inline constexpr const char* kDigitRunPattern = R"(\p{N}+)";

struct Merge {
  int32_t left;
  int32_t right;
  int32_t result;
};

/// A token that is found in the text as it is spelled, before any cutting into words.
struct AddedToken {
  int32_t id;
  std::string text;
  bool special;
  bool normalized;   ///< It is sought in the normalized text, between the other added tokens.
  bool lstrip;       ///< It swallows the white space before it.
  bool rstrip;       ///< It swallows the white space after it.
  bool single_word;  ///< It counts only where no word character touches it.
};

struct NormalizerStep {
  enum class Kind { nfc, prepend, replace };

  Kind kind;
  std::string pattern;  ///< The one character that is replaced.
  std::string content;  ///< What replaces it, or is prepended. Not empty.
};

/// One step of a pre-tokenizer.
struct Split {
  /// What becomes of a match.
  enum class Behavior { isolated, removed, contiguous, merged_with_previous, merged_with_next };

  std::string pattern;
  Behavior behavior = Behavior::isolated;
  bool invert = false;
  bool by_character = false;  ///< Whether the two characters at a place alone decide if it splits there.
};

/// Which stretches between added tokens get a space in front, unless they have one.
enum class PrependScheme { never, first, always };

/// What the decoder removes from the start of a text.
enum class LeadingSpace { kept, one_removed, removed_from_first_token };

/// All that defines a BPE tokenizer, in the order in which it applies.
struct BpeSpec {
  std::vector<AddedToken> added;
  std::vector<NormalizerStep> normalizers;  ///< NFC can only be the first.

  std::string metaspace = " ";  ///< What the pre-tokenizer turns a space into.
  PrependScheme prepend_scheme = PrependScheme::never;
  std::vector<Split> splits;
  bool byte_level = false;  ///< Whether merging starts from bytes, or from characters as in SentencePiece.

  std::vector<std::string> tokens;               ///< Each id's bytes; none for an id that the vocabulary skips.
  std::unordered_map<std::string, int32_t> ids;  ///< By the spelling in the file, added tokens included.
  int32_t model_size = 0;                        ///< The ids from here on are only added tokens.
  std::array<int32_t, 256> byte_ids{};           ///< For byte fallback unless `byte_level`; kNoToken if there is none.
  int32_t unknown = kNoToken;                    ///< kNoToken if there is none, or no text needs it.
  bool fuse_unknown = false;
  bool leaves_out_missing = false;  ///< Whether a character without any token is no error.
  bool ignore_merges = false;       ///< Whether a word that is in the vocabulary is taken whole.
  std::vector<Merge> merges;        ///< The first is applied first.

  std::vector<int32_t> prefix_ids;  ///< What the post-processor puts before a text.
  std::vector<int32_t> suffix_ids;
  LeadingSpace leading_space = LeadingSpace::kept;
  std::optional<int32_t> end_of_text;

  /// What stands for a space in the text that is merged.
  [[nodiscard]] std::string space_marker() const;
  /// Whether it has no rules but GPT-2's, with or without digits set apart.
  [[nodiscard]] bool is_like_gpt2() const;
  /// Shards and runs store this digest, so it must never change for a tokenizer that an earlier version took.
  [[nodiscard]] std::string fingerprint() const;
};

/// `bytes` in the alphabet of byte-level vocabularies.
std::string byte_level_spelling(std::string_view bytes);
/// Its inverse; nothing if `spelling` has another character.
std::optional<std::string> byte_level_bytes(std::string_view spelling);

}  // namespace keel::text
