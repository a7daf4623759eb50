// Using a T5: its answers, and their probabilities.
#pragma once

#include "tasks/language_model/completion.hpp"
#include "tasks/language_model/scorer.hpp"
#include "tasks/language_model/t5_task.hpp"

namespace keel::tasks::lm {

struct Answerer {
  /// As Completer::complete_all() does.
  void answer_all(const std::vector<Prompt>& prompts, std::optional<int64_t> batch_size,
                  const std::function<void(size_t index, const Completion&)>& on_done) const;

  const T5Task& task;
  const Runtime& runtime;
  ops::SamplingOptions sampling;
  bool use_cache = true;
  Strings stop_texts;
};

/// The prompt is what they share, and each has the end token.
Choices choices_of(const std::string& prompt, const Strings& texts, const T5Task& task, const std::string& place);
void score_all(const T5Task& task, const Runtime& runtime, const std::vector<Choices*>& questions,
               const std::function<void(size_t index)>& on_done);

}  // namespace keel::tasks::lm
