#pragma once

#include "ops/branch.hpp"

namespace keel::ops {

/// One branch's launch arguments, with the tensors that it writes. The inputs must outlive it.
class AttentionCall {
 public:
  /// `out` and `lse` are allocated unless the branch has them.
  AttentionCall(const at::Tensor& q, const Branch& branch, const Documents& documents, bool check_bounds);

  /// `mixed` is for a gated branch.
  void forward(const at::Tensor& mixed = {}) const;

  /// On the branch that scores the blocks; if that is the compressed one, after its forward pass.
  [[nodiscard]] at::Tensor choose(int64_t count, Choice choice) const;

  /// With `check_bounds`, waits and throws what a kernel refused to follow.
  void report_fault() const;

  at::Tensor out;
  at::Tensor lse;
  kernels::Attention problem;

 private:
  at::Tensor fault_;
  at::Tensor decode_partial_;
};

}  // namespace keel::ops
