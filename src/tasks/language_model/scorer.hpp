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

/// Computes log-probabilities. Autocast stays on while it lives.
class Scorer {
 public:
  Scorer(const LmTask& task, const Runtime& runtime);

  /// `choices` must live until they are scored, at the latest by flush().
  void add(Choices& choices);
  void flush();
  /// The first of those added that is not yet scored, or null.
  [[nodiscard]] const Choices* first_waiting() const { return packed_.empty() ? nullptr : packed_.front().choices; }

 private:
  struct Packed {
    Choices* choices;
    size_t index;
  };

  [[nodiscard]] at::Tensor on_device(const std::vector<int64_t>& values) const;
  /// On the CPU, in fp64.
  [[nodiscard]] at::Tensor logprobs_of(const at::Tensor& states, const std::vector<int64_t>& labels) const;
  void score_from_cache(Choices& choices) const;

  const models::CausalLm& model_;
  nn::Pass pass_;
  int64_t pass_tokens_;
  at::NoGradGuard no_gradients_;
  ops::Autocast autocast_;
  std::vector<Packed> packed_;  ///< For one pass, as documents that do not see each other.
  int64_t packed_tokens_ = 0;
};

}  // namespace keel::tasks::lm
