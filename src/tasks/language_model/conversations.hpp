#pragma once

#include "data/chat/rendered_file.hpp"
#include "tasks/language_model/config.hpp"
#include "train/task.hpp"

namespace keel::tasks::lm {

/// A conversation has one position fewer than it has tokens: its last token is only a label.
struct Conversation {
  std::shared_ptr<const chat::RenderedFile> file;
  const chat::RenderedFile::Entry* entry;
  int64_t positions;  ///< At most data.sequence_length.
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

  /// As Corpus::batch(), always with `document_ends`, and with `learned` [rows, length]: the assistant's labels.
  [[nodiscard]] nn::Batch batch(const std::vector<int64_t>& sources, const LmDataConfig& config,
                                const text::Tokenizer& tokenizer) const;
  /// "FILE:LINE, token N"
  [[nodiscard]] std::string locate(int64_t source, guards::Location location) const;
  [[nodiscard]] std::string fingerprint() const;

 private:
  std::vector<Conversation> conversations_;
  std::vector<std::vector<int64_t>> rows_;  ///< Indices of conversations.
};

}  // namespace keel::tasks::lm
