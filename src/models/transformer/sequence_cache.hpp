#pragma once

#include <span>

#include "models/transformer/causal_lm.hpp"

namespace keel::models {

/// A KV cache that knows which tokens each of its rows holds, and so computes no beginning twice: a row keeps what it
/// shares with its new text, or copies that from another row. All other tokens go through the model packed together.
class SequenceCache {
 public:
  struct Fill {
    int64_t row;
    std::span<const int32_t> tokens;
    int64_t states = 0;  ///< How many of the last tokens' states are wanted.
  };

  SequenceCache(const CausalLm& model, const nn::Pass& pass, int64_t rows, int64_t capacity);

  /// From 1 to `most`: how many rows take half of the free memory.
  static int64_t rows_that_fit(const CausalLm& model, const nn::Pass& pass, int64_t capacity, int64_t most);

  /// Makes each row, which may be named once, hold those tokens. Texts that begin alike should be neighbours. Returns
  /// the wanted states in that order, if there are any.
  at::Tensor fill(const std::vector<Fill>& fills);

  /// The states of one more token [rows] in each row, at its `positions`. It can be captured in a graph. The row holds
  /// that token only once it is noted.
  [[nodiscard]] at::Tensor step(const at::Tensor& tokens, const at::Tensor& positions) const;
  void note(int64_t row, int32_t token) { held_[row].push_back(token); }

  [[nodiscard]] int64_t rows() const { return std::ssize(held_); }
  [[nodiscard]] int64_t capacity() const { return cache_.capacity(); }
  /// How many tokens fill() has sent through the model.
  [[nodiscard]] int64_t computed() const { return computed_; }

 private:
  struct Source {
    int64_t row;
    int64_t tokens;
  };
  struct Job {
    Fill fill;
    Source source;
    ops::Tensors states;
  };

  [[nodiscard]] Source best_source(const Fill& fill) const;
  void reuse(const std::vector<Job*>& jobs);
  /// Returns whether there was anything left to compute.
  bool compute_some(const std::vector<Job*>& jobs);

  const CausalLm& model_;
  nn::Pass pass_;
  nn::KvCache cache_;
  std::vector<std::vector<int32_t>> held_;
  int64_t computed_ = 0;
};

}  // namespace keel::models
