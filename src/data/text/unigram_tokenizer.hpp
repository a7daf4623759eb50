#pragma once

#include <map>
#include <memory>
#include <span>
#include <vector>

#include "core/files.hpp"

namespace sentencepiece {
class SentencePieceProcessor;
}

namespace keel::text {

/// The Unigram model of a tokenizer.json, as T5 has it, run by the SentencePiece library.
class UnigramTokenizer {
 public:
  /// Throws an InputError if `file` holds another kind of tokenizer.
  explicit UnigramTokenizer(const fs::path& file);

  /// Special tokens that the text spells are tokens. It adds none.
  [[nodiscard]] std::vector<int32_t> encode(std::string_view text) const;
  /// An id past the last has no text.
  [[nodiscard]] std::string decode(std::span<const int32_t> ids) const;

  [[nodiscard]] int64_t size() const { return std::ssize(pieces_); }
  [[nodiscard]] int32_t unknown() const { return unknown_; }
  [[nodiscard]] const std::string& fingerprint() const { return fingerprint_; }

 private:
  std::shared_ptr<sentencepiece::SentencePieceProcessor> processor_;
  std::vector<std::string> pieces_;
  std::map<std::string, int32_t, std::greater<>> added_;  // A longer one comes before those that it begins with.
  int32_t unknown_ = 0;
  bool cleans_up_ = false;  // Whether decoding drops the spaces before punctuation, as its config may ask.
  std::string fingerprint_;
};

}  // namespace keel::text
