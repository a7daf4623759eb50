#pragma once

#include "distributed/buckets.hpp"
#include "distributed/process_group.hpp"

namespace keel::distributed {

/// Divides the trainable parameters among the ranks, as ZeRO does (Rajbhandari et al., 2020). Each rank owns an equal
/// part of every bucket. It alone has the summed gradients and the optimizer's state of that part, and after each step
/// the ranks gather its new values. Those of a narrow bucket they gather in 16 bits, and no rank has all its fp32 ones.
class Shards : NonCopyable {
 public:
  struct Rules {
    int64_t bucket_bytes = 0;
    std::function<bool(const nn::Parameter&)> stays_whole;
    std::optional<c10::ScalarType> narrow;  ///< The type in which products read the large matrices.
  };

  /// All ranks take the values that rank 0 has.
  Shards(ProcessGroup& group, const std::vector<nn::Parameter>& parameters, const Rules& rules);

  [[nodiscard]] const Buckets& buckets() const { return buckets_; }
  /// This rank's pieces, for its optimizer. They are flat unless they had to stay whole.
  [[nodiscard]] const std::vector<nn::Parameter>& own() const { return own_; }

  /// Those of own(), from this rank's part of each bucket.
  [[nodiscard]] ops::Tensors own_gradients(const ops::Tensors& parts) const;
  /// Of each parameter's whole gradient, from those of its `own` pieces on all ranks.
  [[nodiscard]] at::Tensor norms(const ops::Tensors& own) const;
  /// After the optimizer's step.
  void gather() const;

 private:
  /// Moves a bucket's parameters into one buffer, and notes this rank's pieces of them.
  void divide(size_t bucket, const std::vector<nn::Parameter>& parameters, const BucketKind& kind, c10::ScalarType type,
              std::vector<int64_t>& wholes);

  ProcessGroup& group_;
  Buckets buckets_;
  ops::Tensors gathered_;  // By bucket.
  std::vector<nn::Weight*> wide_weights_;
  std::vector<nn::Parameter> own_;
  std::vector<Buckets::Place> own_places_;  // Within this rank's parts.
  at::Tensor wholes_;                       // Of each piece: the index of its parameter.
};

}  // namespace keel::distributed
