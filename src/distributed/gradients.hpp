#pragma once

#include <deque>

#include "distributed/buckets.hpp"
#include "distributed/process_group.hpp"
#include "ops/deferred_gradients.hpp"
#include "ops/linear.hpp"

namespace keel::distributed {

/// Owns the gradients of a step, and sums them over its micro-batches and over the ranks, be that one or many.
///
/// They lie in flat buckets, last weight first. A Weight borrows its place there, so that its matrix product writes or
/// adds to it directly; other gradients are copied in, many in one launch. In the last micro-batch, each bucket is sent
/// as soon as it is full. A bucket exists only from its first gradient to the step's end, and so reuses the memory of
/// activations.
///
/// Where there is nothing to sum, the gradient of a product in FP8 stays in bf16, as any does under autocast. That is
/// far finer than its factors, and spares three passes half their bytes.
///
/// A sharded bucket is sent in every micro-batch, and is gone soon after. Each rank keeps only its part of the sum.
class Gradients : NonCopyable {
 public:
  /// `parameters` are the trainable ones, in the order of the forward pass. If it `defers`, the kernels compute small
  /// gradients together; but not among several ranks, which would have to wait for them.
  Gradients(ProcessGroup& group, std::vector<nn::Parameter> parameters, Buckets layout, bool defers = false);
  ~Gradients();

  /// One micro-batch's backward pass, of `loss` times `scale`. In the result, a parameter that the loss does not depend
  /// on has an undefined tensor. Its gradient counts as 0.
  ops::Tensors backward(const at::Tensor& loss, const at::Tensor& scale, bool is_first, bool is_last);

  /// In place of that, for sharded buckets and a rank that has fewer micro-batches than another.
  void send_zeros();

  struct Summed {
    ops::Tensors gradients;     ///< Of each parameter, or this rank's part of each sharded bucket.
    at::Tensor own_are_finite;  ///< With several ranks: a bool scalar, of this rank's part in them.
    ops::Tensors for_norms;     ///< Unless they are sharded: each gradient, or a few values with its norm.
  };
  /// After the last micro-batch.
  Summed finish();
  /// Lets go of the buckets.
  void clear();

  /// Buckets so far in this step.
  [[nodiscard]] size_t sent() const { return sent_; }

 private:
  struct Bucket {
    size_t awaited = 0;
    at::Tensor values;
    at::Tensor own_part;  // If it is sharded: the sum so far.
  };
  struct Sending {
    size_t bucket = 0;
    at::Tensor own_part;
    std::function<void()> wait;
  };
  struct Place {
    unsigned hook = 0;
    bool is_lent = false;  ///< In this pass. The gradient that arrives then includes those of earlier micro-batches.
    bool is_deferred = false;  ///< It is lent, but past autograd. What arrives is then only the rest.
    bool is_narrow = false;    ///< In bf16, in the first half of its room.
    at::Tensor part_norms;     ///< If a deferred product was the last to write.
  };

  at::Tensor view(size_t index);
  ops::GradientSum lend(size_t index);
  ops::DeferredGradients::Place defer(const at::Tensor& parameter);
  at::Tensor receive(size_t index, const at::Tensor& gradient);
  void copy_in();
  void send(size_t index);
  /// Until only so many buckets are on their way.
  void await_sending(size_t left);

  ProcessGroup& group_;
  std::vector<nn::Parameter> parameters_;
  Buckets layout_;
  std::vector<Place> places_;
  std::vector<Bucket> buckets_;
  std::map<const void*, size_t> deferrable_;  // By the parameter's TensorImpl.
  // Of the backward pass that is under way.
  std::optional<ops::DeferredGradients> deferred_;
  std::optional<int> pass_;
  bool starts_buckets_ = false;
  bool sends_buckets_ = false;
  ops::Tensors arrived_;  // Still to be copied or added to their `targets_`.
  ops::Tensors targets_;
  int64_t arrived_bytes_ = 0;
  size_t sent_ = 0;
  std::deque<Sending> sending_;
  ops::Tensors own_sums_;
};

}  // namespace keel::distributed
