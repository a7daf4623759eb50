#pragma once

#include "tasks/language_model/task.hpp"

namespace keel::tasks::lm {

/// The continuations of one prompt, as tokens.
struct Choices {
  /// Tokenizes the prompt with each choice as one text. Throws an InputError that starts with `place` if a choice adds
  /// nothing, or does not fit the model.
  static Choices of(const std::string& prompt, const Strings& texts, const LmTask& task, const std::string& place);

  /// The prompt's tokens that no choice changes; at least one. All choices are scored after these, so that their
  /// probabilities can be compared even if one merges with the end of the prompt.
  std::vector<int32_t> shared;
  std::vector<std::vector<int32_t>> endings;  ///< None is empty.
  std::vector<double> logprobs;               ///< Of each ending, once it is scored.
};

/// Sets the log-probabilities of all `questions`, and calls `on_done` for each in turn. A prompt runs once for its
/// choices.
void score_all(const LmTask& task, const Runtime& runtime, const std::vector<Choices*>& questions,
               const std::function<void(size_t index)>& on_done);

}  // namespace keel::tasks::lm
