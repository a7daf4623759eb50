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
  /// With `precise_gradients`, each gradient is measured first too. That takes longer, and lets it take E4M3.
  Fp8Scales(guards::Checks& checks, const std::vector<nn::Parameter>& weights, const at::Tensor& step,
            bool precise_gradients);
  ~Fp8Scales();

  /// After the last backward pass: the guards on the delayed scales, and the next step's history. `all_reduce` sums
  /// over the ranks.
  void check(guards::Checks& checks, const guards::GuardConfig& config,
             const std::function<void(const at::Tensor&)>& all_reduce) const;

 private:
  std::vector<std::string> names_;
  at::Tensor history_;  // [2, matrices]: of the inputs, and of the outputs' gradients.
  at::Tensor limits_;
  at::Tensor amax_;  // Likewise, and then of the weights and of precise gradients.
  std::vector<nn::Weight*> weights_;
};

}  // namespace keel::precision
