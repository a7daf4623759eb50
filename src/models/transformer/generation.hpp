#pragma once

#include "models/transformer/causal_lm.hpp"
#include "nn/sampling.hpp"
#include "platform/repeated_work.hpp"
#include "runtime/runtime.hpp"

namespace keel::models {

/// Continues prompts, a token at a time. With graphs, each token is one replay: the token, its position and its random
/// number all stay on the device. Autocast stays on while it lives, so that weights are cast once.
///
/// The rows of a batch share one position. They start at the end of the shortest prompt, and a row whose prompt is
/// longer is fed its own tokens while the others draw theirs. A draw depends on the row's seed and position alone.
class Generator {
 public:
  struct Sequence {
    std::vector<int32_t> prompt;  ///< At least one token.
    uint64_t seed;
  };

  /// `capacity` covers a prompt and its continuation. Without `use_cache`, every token runs the whole sequence again.
  Generator(const CausalLm& model, const Runtime& runtime, const nn::SamplingOptions& sampling, int64_t capacity,
            bool use_cache, int64_t rows = 1);

  /// Forgets the last sequences, and takes one for each row.
  void start_batch(const std::vector<Sequence>& sequences);
  /// Each row's token at position length(). Throws a GuardError if the model's output is not finite.
  std::vector<int32_t> next_batch();
  [[nodiscard]] int64_t length() const { return length_; }

  // The same for a single row.
  void start(const std::vector<int32_t>& prompt, uint64_t seed) { start_batch({{prompt, seed}}); }
  int32_t next() { return next_batch().front(); }

 private:
  /// From the states of each row's last token: puts the token for `position` into `last_`.
  void draw(const at::Tensor& states, const at::Tensor& position);
  void cached_step();

  const CausalLm& model_;
  nn::Pass pass_;
  gpu::RepeatedWork step_;
  nn::SamplingOptions sampling_;
  ops::Autocast autocast_;
  std::optional<nn::KvCache> cache_;
  int64_t length_ = 0;
  at::Tensor uniform_;  // [rows, capacity]: the random number of each position.
  at::Tensor tokens_;   // [rows, capacity]: the prompts, then -1. Without a cache, draws are added.
  at::Tensor last_;     // [rows, 1]
  at::Tensor outcome_;  // [rows]: the token, or -1.
  at::Tensor not_finite_;
  // Only with a repetition penalty:
  at::Tensor earlier_;  // [rows, capacity]: the prompts and the draws so far, then each row's first token again.
  at::Tensor columns_;  // [capacity]: 0, 1, 2...
};

}  // namespace keel::models
