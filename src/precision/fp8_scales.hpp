#pragma once

#include "guards/checks.hpp"
#include "guards/config.hpp"
#include "nn/weight.hpp"

namespace keel::precision {

/// One step's FP8 scales. Those of activations and gradients are delayed: they follow from the magnitudes of earlier
/// steps, so that a tensor is read only once. A tensor without such a history, and a weight, is measured first.
class Fp8Scales : NonCopyable {
 public:
  /// For its lifetime, those of the `weights` that allow it multiply in FP8. `step` is that of an ops::Fp8Range.
  /// With `forward_only`, the backward pass is in bf16, but for a matrix that is stored in FP8.
  Fp8Scales(guards::Checks& checks, const std::vector<nn::Parameter>& weights, const at::Tensor& step,
            bool forward_only);
  ~Fp8Scales();

  /// After the last backward pass: the guards on the delayed scales, and the next step's history. `all_reduce` sums
  /// over the ranks.
  void check(guards::Checks& checks, const guards::GuardConfig& config,
             const std::function<void(const at::Tensor&)>& all_reduce) const;

 private:
  std::vector<std::string> names_;
  at::Tensor history_;  // [2, matrices]: of the inputs, and of the outputs' gradients.
  at::Tensor limits_;
  at::Tensor amax_;  // Likewise, and then of the weights.
  std::vector<nn::Weight*> weights_;
};

}  // namespace keel::precision
