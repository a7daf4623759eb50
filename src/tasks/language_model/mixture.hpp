#pragma once

#include <variant>

#include "tasks/language_model/conversations.hpp"
#include "tasks/language_model/data.hpp"

namespace keel::tasks::lm {

/// One or several corpora, whose rows share batches. All batches of a mixture have the same fields. With several
/// corpora these include `corpus` [rows], the index of each row's own.
struct Mixture {
  struct Part {
    /// How many rows it takes to go through it once.
    [[nodiscard]] int64_t row_count(int64_t length) const;
    [[nodiscard]] bool has_pairs() const;

    std::string name;
    std::variant<Corpus, PackedConversations> rows;
    std::optional<double> weight;  ///< From data.weights. Without one, each row of each corpus counts alike.
  };

  /// Rows of the endless training data. The corpora take turns, as evenly as their weights allow, and each goes through
  /// its own shuffled epochs.
  [[nodiscard]] nn::Batch shuffled_batch(uint64_t seed, int64_t first, int64_t rows, const LmDataConfig& config,
                                         const text::Tokenizer& tokenizer) const;

  /// The same for every row once, one corpus after the other.
  [[nodiscard]] nn::Batch ordered_batch(int64_t first, int64_t rows, const LmDataConfig& config,
                                        const text::Tokenizer& tokenizer) const;
  [[nodiscard]] int64_t row_count(int64_t length) const;

  [[nodiscard]] bool has_conversations() const;
  /// Preference pairs never share a mixture with other data.
  [[nodiscard]] bool has_pairs() const { return !parts.empty() && parts[0].has_pairs(); }
  /// Those of all corpora.
  [[nodiscard]] std::vector<const Conversation*> conversations() const;
  [[nodiscard]] std::string locate(const nn::Batch& batch, guards::Location location) const;
  [[nodiscard]] std::string fingerprint() const;
  /// The ids in its rows, in order. Of a large mixture, those in an even sample of 16 million tokens.
  [[nodiscard]] std::vector<int64_t> used_tokens(const LmDataConfig& config, const text::Tokenizer& tokenizer) const;
  /// The tokens that end its documents and its assistant's turns.
  [[nodiscard]] std::vector<int64_t> end_tokens(const text::Tokenizer& tokenizer) const;

  std::vector<Part> parts;
};

}  // namespace keel::tasks::lm
