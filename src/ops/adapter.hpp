#pragma once

#include "ops/backend.hpp"

namespace keel::ops {

/// LoRA's term x * a^T * b^T (Hu et al., 2021), for outputs in parts that each have an adapter of their own. A forward
/// pass never adds it to the weight: in 16 bits, weight + b * a would round to the weight in most places.
struct LowRank {
  /// The first output of each, and their number.
  using Parts = std::vector<std::pair<int64_t, int64_t>>;

  LowRank() = default;
  LowRank(at::Tensor own_a, at::Tensor own_b, double own_scale, Parts own_parts);

  explicit operator bool() const { return a.defined(); }
  /// [outputs, parts * rank], with the scale in it.
  [[nodiscard]] at::Tensor block_diagonal() const { return b.unsqueeze(1).mul(scales.unsqueeze(2)).flatten(1); }
  /// With `a` in another type.
  [[nodiscard]] LowRank with(at::Tensor other_a) const;
  /// The same term with a rank that is a multiple of 8, as the tensor cores need.
  [[nodiscard]] LowRank aligned() const;

  at::Tensor a;  ///< [parts * rank, inputs]
  at::Tensor b;  ///< fp32 [outputs, rank]
  double scale = 0;
  Parts parts;
  at::Tensor scales;  ///< fp32 [outputs, parts]: the scale where the output is of that part, and else 0.
};

struct ThinGradients {
  at::Tensor d_thin;  ///< In the type of `d_y`.
  at::Tensor d_b;
};

/// Of thin * block_diagonal^T, where thin = x * a^T, and all three are in one type. Up to a rank of 16, one kernel
/// reads `d_y` for both.
ThinGradients thin_gradients(const LowRank& adapter, const at::Tensor& block_diagonal, const at::Tensor& thin,
                             const at::Tensor& d_y, Backend backend);
/// Whether that would read `d_y` once more for a `d_thin` so narrow that another product of `d_y` could form it
/// cheaply on the way.
bool takes_a_pass_for_d_thin(const LowRank& adapter, const at::Tensor& d_y, Backend backend);
/// Only its `d_b`.
at::Tensor d_b_of(const LowRank& adapter, const at::Tensor& thin, const at::Tensor& d_y);

}  // namespace keel::ops
