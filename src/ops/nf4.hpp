#pragma once

#include "ops/backend.hpp"

namespace keel::ops {

/// A frozen matrix in 4-bit NormalFloat (Dettmers et al., 2023), with the values that bitsandbytes gives it: each block
/// of 64 is its largest magnitude times one of 16 levels. The scales keep the matrix's own type, which holds them
/// exactly.
struct Nf4Matrix {
  static constexpr int64_t kBlock = 64;

  /// Of zeros. The shape's product must be a multiple of kBlock.
  static Nf4Matrix zeros(at::IntArrayRef shape, at::TensorOptions options);
  static Nf4Matrix of(const at::Tensor& matrix);

  /// In the type of the scales.
  [[nodiscard]] at::Tensor expanded(Backend backend) const;

  std::vector<int64_t> shape;
  at::Tensor codes;   ///< uint8 [blocks, 32], two levels each.
  at::Tensor scales;  ///< [blocks, 1]
  at::Tensor levels;  ///< fp32 [16]
};

}  // namespace keel::ops
