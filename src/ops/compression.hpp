#pragma once

#include "ops/attention.hpp"

namespace keel::ops {

/// Which tokens make up each compressed key. Key i of a document lies at row (its first token's row) / stride + i,
/// which keeps documents apart without a table. The rows in between hold numbers that no query sees.
///
/// With a cache, the plan covers only the keys that the new tokens may complete.
class CompressionPlan {
 public:
  CompressionPlan(const Documents& documents, const SparseShape& shape);

  /// [keys, heads, span, size], of `x` with shape [token rows, heads, size].
  [[nodiscard]] at::Tensor spans(const at::Tensor& x) const;

  /// [keys, heads, size]: spans(x).mean(2), without forming the spans. The kernel is for plain sequences of whole
  /// strides; other layouts gather their tokens with ATen on every backend.
  [[nodiscard]] at::Tensor means(const at::Tensor& x, Backend backend = Backend::reference) const;

  /// With a cache: the rows of its compressed part that the keys belong in.
  [[nodiscard]] const at::Tensor& cache_rows() const { return cache_rows_; }

 private:
  /// [runs, strides, stride, heads, size]
  [[nodiscard]] at::Tensor strides_of(const at::Tensor& x) const;
  /// For each place in a span, the strides that the keys have there.
  [[nodiscard]] Tensors shifted(const at::Tensor& strides) const;

  int64_t stride_;
  int64_t span_strides_;
  at::Tensor token_rows_;  // [runs, strides, stride]; undefined if the tokens already lie that way.
  at::Tensor cache_rows_;
};

/// In one kernel, for a cache: stores in `compressed` the means of the spans that the new tokens complete.
void store_means(const KeyValue& tokens, const KeyValue& compressed, const Documents& documents,
                 const SparseShape& shape);

}  // namespace keel::ops
