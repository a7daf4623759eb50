// Prompts and their answers, packed into rows.
#pragma once

#include "data/text/corpus.hpp"
#include "data/text/unigram_tokenizer.hpp"
#include "nn/batch.hpp"

namespace keel::tasks::lm {

/// With T5's end token, unless the text ends with it already. Throws an InputError that begins with `place` if they are
/// more than `most`.
std::vector<int32_t> t5_ids(const text::UnigramTokenizer& tokenizer, const std::string& text, int64_t most,
                            const std::string& place);

struct Example {
  std::vector<int32_t> prompt;
  std::vector<int32_t> answer;
  std::string place;
};

/// Of files or folders in any shape that has one question and one answer. Logs what it leaves out.
std::vector<Example> read_examples(const std::vector<fs::path>& files, const text::CorpusOptions& reading,
                                   const text::UnigramTokenizer& tokenizer, int64_t most_tokens);

/// Leaves out, with a warning, the examples whose answer has the unknown token. Throws an InputError if they are many.
void keep_writable(std::vector<Example>& examples, const text::UnigramTokenizer& tokenizer);

/// Rows of one shape, so that every step is the same graph. Each holds as many examples as fit.
class PackedRows {
 public:
  PackedRows() = default;
  /// The prompts of a row take up to `length` tokens, or as many as the longest.
  PackedRows(std::vector<Example> examples, int64_t length);

  [[nodiscard]] int64_t size() const { return std::ssize(rows_); }
  [[nodiscard]] int64_t length() const { return prompt_length_; }
  [[nodiscard]] const std::vector<Example>& examples() const { return examples_; }
  [[nodiscard]] std::string fingerprint() const;
  /// Of the example in a column of a row's prompts or answers.
  [[nodiscard]] std::string place(int64_t row, int64_t column, bool of_answers) const;

  /// `inputs` and `input_segments` for the encoder; `answers`, `labels`, `segments` and `lengths` for the decoder.
  [[nodiscard]] nn::Batch batch(const std::vector<int64_t>& rows) const;

 private:
  std::vector<Example> examples_;
  std::vector<std::vector<size_t>> rows_;
  int64_t prompt_length_ = 0;
  int64_t answer_length_ = 0;
};

/// The same fields, with each example in a row of its own.
nn::Batch padded_batch(std::span<const Example> examples);

}  // namespace keel::tasks::lm
