#pragma once

#include "ops/attention.hpp"

namespace keel::ops {

/// Packed documents that each go on in two ways: a stem, its first branch, and its second, end to end. The stem is
/// computed once. Attention alone runs twice, over the same number of tokens: once as they lie, which is right for
/// stems and first branches, and once with each stem's keys moved before its second branch.
class Forks {
 public:
  /// Each is [batch, n], and says where in its sequence that part of a document ends. Any values are safe.
  Forks(const at::Tensor& stem_ends, const at::Tensor& first_ends, const at::Tensor& ends, int64_t length);

  [[nodiscard]] const Documents& first() const { return first_; }
  [[nodiscard]] const Documents& second() const { return second_; }
  /// In the order of second().
  [[nodiscard]] KeyValue moved(const KeyValue& keys) const;
  /// Each token's own of two results [tokens, ...].
  [[nodiscard]] at::Tensor merged(const at::Tensor& of_first, const at::Tensor& of_second) const;
  [[nodiscard]] at::Tensor positions() const { return merged(first_.positions(), second_.positions()); }

 private:
  Documents first_;
  Documents second_;
  at::Tensor is_second_;
  at::Tensor sources_;  // For each place in second(), the token that goes there.
  at::Tensor places_;   // The inverse.
};

}  // namespace keel::ops
