#pragma once

#include "ops/backend.hpp"

namespace keel::ops {

inline constexpr int64_t kLogitsAtOnce = int64_t{1} << 27;

/// fp32 [rows]: the cross-entropy of `labels` under the logits x * weight^T, of which only the first `vocabulary`
/// count; later rows of `weight` are padding. The logits exist `chunk_values` at a time, in both passes.
at::Tensor linear_cross_entropy(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& labels,
                                int64_t vocabulary, int64_t chunk_values = kLogitsAtOnce,
                                Backend backend = Backend::reference);

/// fp32 [rows], of logits [rows, vocabulary].
at::Tensor cross_entropy(const at::Tensor& logits, const at::Tensor& labels);

/// The same where only the first `vocabulary` logits of a row count. The kernel stores no probabilities.
at::Tensor cross_entropy(const at::Tensor& logits, const at::Tensor& labels, int64_t vocabulary, Backend backend);

}  // namespace keel::ops
