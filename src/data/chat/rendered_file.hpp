#pragma once

#include "data/chat/chat_template.hpp"
#include "data/chat/json_lines.hpp"
#include "data/text/corpus.hpp"
#include "data/text/shard.hpp"

namespace keel::chat {

/// The conversations of one file as tokens, each up to its last learned token. They lie in the cache, where they are
/// put first if need be. Only their index is in memory.
class RenderedFile {
 public:
  struct Entry {
    int64_t offset;
    uint32_t tokens;
    uint32_t first_learned;  ///< Above 0, since the first token is never predicted; 0 if there are no tokens.
    uint32_t row;            ///< Twice its number in the file, plus RowNumber::is_row. Neighbours may share it.
  };

  RenderedFile(const fs::path& file, ChatTemplate& chat_template, const text::CorpusOptions& options);

  [[nodiscard]] const std::vector<Entry>& entries() const { return entries_; }
  /// Whether the entries are preference pairs: each chosen conversation, and then the rejected one.
  [[nodiscard]] bool has_pairs() const { return has_pairs_; }
  /// The first `tokens` of a conversation. Thread-safe.
  [[nodiscard]] TokenizedConversation read(const Entry& entry, int64_t tokens) const;
  [[nodiscard]] std::string place(const Entry& entry) const {
    return RowNumber{entry.row / 2, entry.row % 2 != 0}.in(file_);
  }
  /// The token that ends the assistant's turns, if the file has any.
  [[nodiscard]] int32_t end_token() const { return end_token_; }
  /// A digest of all tokens, and of which are learned.
  [[nodiscard]] const std::string& fingerprint() const { return fingerprint_; }

 private:
  void open(const fs::path& entry, const text::Tokenizer& tokenizer);

  fs::path file_;
  std::unique_ptr<text::Shard> words_;
  std::vector<Entry> entries_;
  bool has_pairs_ = false;
  int32_t end_token_ = 0;
  std::string fingerprint_;
};

}  // namespace keel::chat
