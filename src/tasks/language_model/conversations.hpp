#pragma once

#include "data/chat/rendered_file.hpp"
#include "tasks/language_model/config.hpp"
#include "train/task.hpp"

namespace keel::tasks::lm {

inline constexpr const char* kMixedPreferences =
    " has preference pairs beside other data. Train on the other data first, and then on the pairs";

/// A conversation has one position fewer than it has tokens: its last token is only a label.
struct Conversation {
  /// The positions that the answers of a preference pair have in common.
  [[nodiscard]] int64_t stem() const {
    return rejected > 0 ? int64_t{std::min(entry[0].first_learned, entry[1].first_learned)} - 1 : 0;
  }
  /// The positions that it takes in a row.
  [[nodiscard]] int64_t size() const { return positions + rejected - stem(); }
  /// Itself, or a pair's chosen and rejected conversation.
  [[nodiscard]] std::vector<chat::TokenizedConversation> read() const;

  std::shared_ptr<const chat::RenderedFile> file;
  const chat::RenderedFile::Entry* entry;
  int64_t positions;
  int64_t rejected = 0;  ///< In a pair, the positions of the next entry.
};

/// Those of `files` that leave something to learn in a row of `length`, in order. Warns of the others, and of those
/// that are cut short; throws an InputError if there is none. `name` is for these messages.
std::vector<Conversation> usable_conversations(const std::vector<std::shared_ptr<const chat::RenderedFile>>& files,
                                               int64_t length, const std::string& name);

/// Whole conversations, packed into rows once and for all. A row's number is its `source`.
class PackedConversations {
 public:
  PackedConversations(std::vector<Conversation> conversations, const LmDataConfig& config);

  [[nodiscard]] int64_t rows() const { return std::ssize(rows_); }
  [[nodiscard]] int64_t size() const { return std::ssize(conversations_); }
  [[nodiscard]] const std::vector<Conversation>& conversations() const { return conversations_; }
  [[nodiscard]] int64_t positions() const;
  [[nodiscard]] int32_t end_token() const { return conversations_.front().file->end_token(); }

  [[nodiscard]] bool has_pairs() const { return conversations_.front().rejected > 0; }

  /// As Corpus::batch(), always with `document_ends`, and with `learned` [rows, length]: the assistant's labels.
  /// Preference pairs lie as ops::Forks takes them, with `stem_ends`, `chosen_ends` and `reference` beside their ends.
  [[nodiscard]] nn::Batch batch(const std::vector<int64_t>& sources, const LmDataConfig& config,
                                const text::Tokenizer& tokenizer) const;
  /// "FILE:LINE, token N"
  [[nodiscard]] std::string locate(int64_t source, guards::Location location) const;
  [[nodiscard]] std::string fingerprint() const;

  at::Tensor reference;  ///< fp32 [rows, places for pairs]: each pair's margin under the starting weights.

 private:
  std::vector<Conversation> conversations_;
  int64_t places_;                          ///< In a row.
  std::vector<std::vector<int64_t>> rows_;  ///< Indices of conversations.
};

}  // namespace keel::tasks::lm
