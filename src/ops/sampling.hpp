#pragma once

#include "ops/backend.hpp"

namespace keel::ops {

struct SamplingOptions {
  double temperature = 1;         ///< 0 is greedy.
  int64_t top_k = 0;              ///< 0 keeps all.
  double top_p = 1;               ///< Keeps the fewest likeliest tokens that hold this much of what top_k left.
  double repetition_penalty = 1;  ///< For penalize_repeats(), which the caller applies.
};

/// One token per row of `logits` [rows, vocabulary], drawn with `uniform` [rows] in [0, 1). It does not synchronise.
at::Tensor sample(const at::Tensor& logits, const at::Tensor& uniform, const SamplingOptions& options);

struct Draw {
  at::Tensor tokens;     ///< Valid ids in any case.
  at::Tensor is_finite;  ///< Whether the row's largest logit is, and none is NaN.
};

/// sample() with a check of the logits. On a large vocabulary that is one kernel, unless there is a `top_p` without a
/// `top_k`, or a `top_k` above 256.
Draw draw(const at::Tensor& logits, const at::Tensor& uniform, const SamplingOptions& options, Backend backend);

/// In fp32, with the logits of each row's `earlier` tokens [rows, any] divided by `penalty`, or multiplied if they are
/// negative. It does not synchronise.
at::Tensor penalize_repeats(const at::Tensor& logits, const at::Tensor& earlier, double penalty);

}  // namespace keel::ops
