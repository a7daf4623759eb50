#pragma once

#include "models/transformer/sequence_cache.hpp"
#include "ops/sampling.hpp"
#include "platform/repeated_work.hpp"
#include "runtime/runtime.hpp"

namespace keel::models {

/// Continues prompts, a token at a time. With graphs, each token is one replay: the token, its position and its random
/// number all stay on the device. Autocast stays on while it lives, so that weights are cast once.
///
/// Each row has its own position, and can take a new prompt while the others go on. A draw depends on the row's seed
/// and position alone.
class Generator {
 public:
  struct Sequence {
    int64_t row;
    std::span<const int32_t> prompt;  ///< At least one token.
    uint64_t seed;
  };

  /// `capacity` covers a prompt and its continuation. Without `use_cache`, every token runs the whole sequence again.
  Generator(const CausalLm& model, const Runtime& runtime, const ops::SamplingOptions& sampling, int64_t capacity,
            bool use_cache, int64_t rows = 1);

  /// Those rows drop their last sequences. Prompts that begin alike should be neighbours.
  void start(const std::vector<Sequence>& sequences);
  /// The row rests until it is started again.
  void stop(int64_t row);
  /// Each row's next token, or -1 if it rests. Throws a GuardError if the model's output is not finite.
  std::vector<int32_t> next_batch();

  // The same for a single row.
  void start(const std::vector<int32_t>& prompt, uint64_t seed) { start({{0, prompt, seed}}); }
  int32_t next() { return next_batch().front(); }

  [[nodiscard]] int64_t rows() const { return uniform_.size(0); }
  [[nodiscard]] int64_t capacity() const { return uniform_.size(1); }

 private:
  /// Tells the device which rows go on, and from where.
  void upload();
  [[nodiscard]] at::Tensor states_without_cache() const;
  /// From the states of each row's last token: puts the next one in its place.
  void draw(const at::Tensor& states);

  const CausalLm& model_;
  nn::Pass pass_;
  gpu::RepeatedWork step_;
  ops::SamplingOptions sampling_;
  ops::Autocast autocast_;
  std::optional<SequenceCache> cache_;  // It holds each text but for the last token.
  std::vector<std::vector<int32_t>> texts_;
  std::vector<int32_t> is_running_;
  bool is_uploaded_ = false;
  at::Tensor uniform_;  // [rows, capacity]: the random number of each position.
  at::Tensor state_;    // int32 [3, rows]: the last token, its position, and whether the row runs.
  at::Tensor outcome_;  // [rows]: the token, or -1.
  at::Tensor not_finite_;
  // Only with a repetition penalty:
  at::Tensor earlier_;  // [rows, capacity]: the texts, then each row's first token again.
  at::Tensor columns_;  // [capacity]: 0, 1, 2...
};

}  // namespace keel::models
