#pragma once

#include "distributed/process_group.hpp"
#include "nn/parameters.hpp"
#include "ops/linear.hpp"

namespace keel::distributed {

/// Owns the gradients of a step, and sums them over its micro-batches and over the ranks, be that one or many.
///
/// They lie in flat buckets, last weight first. A Weight borrows its place there, so that its matrix product writes or
/// adds to it directly; other gradients are copied in, many in one launch. In the last micro-batch, each bucket is sent
/// as soon as it is full. A bucket exists only from its first gradient to the step's end, and so reuses the memory of
/// activations.
class Gradients : NonCopyable {
 public:
  /// `parameters` are the trainable ones, in the order of the forward pass.
  Gradients(ProcessGroup& group, std::vector<nn::Parameter> parameters, int64_t bucket_bytes);
  ~Gradients();

  /// One micro-batch's backward pass, of `loss` times `scale`. In the result, a parameter that the loss does not depend
  /// on has an undefined tensor. Its gradient counts as 0.
  ops::Tensors backward(const at::Tensor& loss, const at::Tensor& scale, bool is_first, bool is_last);

  struct Summed {
    ops::Tensors gradients;
    at::Tensor own_are_finite;  ///< With several ranks: a bool scalar, of this rank's part in them.
  };
  /// After the last micro-batch.
  Summed finish();
  /// Lets go of the buckets.
  void clear();

  /// Buckets so far in this step.
  [[nodiscard]] size_t sent() const { return sent_; }

 private:
  struct Bucket {
    int64_t size = 0;
    size_t parameters = 0;
    size_t awaited = 0;
    at::Tensor values;
  };
  struct Place {
    size_t bucket = 0;
    int64_t offset = 0;
    unsigned hook = 0;
    bool is_lent = false;  ///< In this pass. The gradient that arrives then includes those of earlier micro-batches.
  };

  at::Tensor view(size_t index);
  ops::GradientSum lend(size_t index);
  at::Tensor receive(size_t index, const at::Tensor& gradient);
  void copy_in();

  ProcessGroup& group_;
  std::vector<nn::Parameter> parameters_;
  int64_t bucket_bytes_;
  std::vector<Place> places_;
  std::vector<Bucket> buckets_;
  // Of the backward pass that is under way.
  std::optional<int> pass_;
  bool is_first_ = false;
  bool is_last_ = false;
  ops::Tensors arrived_;  // Still to be copied or added to their `targets_`.
  ops::Tensors targets_;
  int64_t arrived_bytes_ = 0;
  size_t sent_ = 0;
  std::vector<std::function<void()>> waits_;
  ops::Tensors own_sums_;
};

}  // namespace keel::distributed
