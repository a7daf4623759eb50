#pragma once

#include "core/non_copyable.hpp"
#include "ops/products.hpp"

namespace keel::ops {

/// In a small model, each parameter's gradient takes about as long as its launch, and nothing in the backward pass
/// waits for it. While this lives, the thread's small gradients are collected, and then computed many to a launch.
/// A thread has one at a time.
class DeferredGradients : NonCopyable {
 public:
  /// Where a parameter's gradient goes. Without values, it must go through autograd.
  struct Place {
    GradientSum sum;
    at::Tensor* part_norms = nullptr;  ///< A product sets this to a few values that have the norm of the sum.
  };
  using Claim = std::function<Place(const at::Tensor& parameter)>;

  explicit DeferredGradients(Claim claim);
  ~DeferredGradients();

  /// Computes all that has been collected.
  void flush();

  // Whether the kernels will add this to the parameter's gradient. If so, autograd must be given none, and nothing may
  // write to the tensors.

  /// d_y^T * x, in 16 bits.
  static bool takes_product(const at::Tensor& parameter, const at::Tensor& d_y, const at::Tensor& x);
  /// The sum of the rows of `parts`.
  static bool takes_sum(const at::Tensor& parameter, const at::Tensor& parts);

 private:
  struct Deferred {
    Place place;
    at::Tensor left;
    at::Tensor right;
  };

  bool take(std::vector<Deferred>& list, size_t most, const at::Tensor& parameter, const at::Tensor& left,
            const at::Tensor& right);

  Claim claim_;
  std::vector<Deferred> products_;
  std::vector<Deferred> sums_;
  size_t held_bytes_ = 0;
};

/// Of the rows of `parts` [count, ...], in fp32, unless DeferredGradients takes that for the `parameter`.
at::Tensor sum_parts(const at::Tensor& parts, const at::Tensor& parameter = {});

}  // namespace keel::ops
