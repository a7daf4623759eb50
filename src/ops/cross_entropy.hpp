#pragma once

#include "ops/backend.hpp"

namespace keel::ops {

inline constexpr int64_t kLogitsAtOnce = int64_t{1} << 27;
inline constexpr int64_t kSummedLogitsAtOnce = 4 * kLogitsAtOnce;

/// fp32 [rows]: the cross-entropy of `labels` under the logits x * weight^T, of which only the first `vocabulary`
/// count; later rows of `weight` are padding. The logits exist `chunk_values` at a time, in both passes.
at::Tensor linear_cross_entropy(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& labels,
                                int64_t vocabulary, int64_t chunk_values = kLogitsAtOnce,
                                Backend backend = Backend::reference);

/// The sum of those cross-entropies over the rows that are `counted`, a bool [rows]. Since each row's share of the
/// gradient is known beforehand, the kernels form the logits only once, and take both gradients in the forward pass.
/// `narrow`, if it is defined, is the weight in the type of `x`. With `ids`, `weight` holds only those rows of it.
/// The kernels take only `most_counted` rows, the counted ones first. If the result's gradient turns out to be
/// the `expected_slope`, they may save a pass over the weight's.
at::Tensor summed_cross_entropy(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& labels,
                                const at::Tensor& counted, int64_t vocabulary, Backend backend,
                                const at::Tensor& narrow = {}, int64_t chunk_values = kSummedLogitsAtOnce,
                                const at::Tensor& ids = {}, int64_t most_counted = INT64_MAX,
                                const at::Tensor& expected_slope = {});

/// fp32 [rows], of logits [rows, vocabulary].
at::Tensor cross_entropy(const at::Tensor& logits, const at::Tensor& labels);

/// The same where only the first `vocabulary` logits of a row count. The kernel stores no probabilities.
at::Tensor cross_entropy(const at::Tensor& logits, const at::Tensor& labels, int64_t vocabulary, Backend backend);

}  // namespace keel::ops
