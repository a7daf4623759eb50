#pragma once

#include "ops/cross_entropy.hpp"

namespace keel::ops {

/// All are optional.
struct SummedLossOptions {
  at::Tensor narrow;                 ///< The weight in the type of `x`.
  at::Tensor ids;                    ///< `weight` holds only these rows of `narrow`.
  int64_t most_counted = INT64_MAX;  ///< The kernels take only so many rows, the counted ones first.
  /// If the result's gradient turns out to be this, they may save a pass over the weight's.
  at::Tensor expected_slope;
  at::Tensor fp8_step;  ///< That of an Fp8Range. With it, the gradients' products may be in FP8, but not the logits.
  int64_t chunk_values = 5 * kLogitsAtOnce;
};

/// The sum of linear_cross_entropy() over the rows that are `counted`, a bool [rows]. Since each row's share of the
/// gradient is known beforehand, the kernels form the logits only once, and take both gradients in the forward pass.
at::Tensor summed_cross_entropy(const at::Tensor& x, const at::Tensor& weight, const at::Tensor& labels,
                                const at::Tensor& counted, int64_t vocabulary, Backend backend,
                                const SummedLossOptions& options = {});

}  // namespace keel::ops
