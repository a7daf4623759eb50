#pragma once

#include <cstdint>

#include "kernels/common/launch.hpp"

namespace keel::kernels {

inline constexpr float kLargestE4m3 = 448;
inline constexpr float kLargestE5m2 = 57'344;
inline constexpr float kLeastFp8Limit = 1e-12F;  ///< The product of two scales must not underflow.
inline constexpr int32_t kExponentBits = 0x7f80'0000;
inline constexpr int kDitherLevels = 256;
inline constexpr int kDitherStride = 157;  ///< Near the golden section, so any few steps cover the levels evenly.

/// Where a matrix goes, in any of three forms. ops/forms.hpp explains the scalars.
struct Fp8Target {
  uint16_t* wide = nullptr;  ///< bf16
  uint8_t* rows = nullptr;
  uint8_t* columns = nullptr;  ///< The transpose.
  const float* limit = nullptr;
  float* amax = nullptr;
  float* scale = nullptr;
  const int64_t* step = nullptr;
};

/// A Glu's input in block floating point, as FP8's backward pass keeps it. Each 8 neighbours share an exponent, and
/// each has a byte. So it needs no scale, cannot overflow, and is about four times as exact as E4M3.
struct PackedGates {
  uint8_t* bytes = nullptr;       ///< [rows, 2 * width]
  uint16_t* exponents = nullptr;  ///< [rows, width / 8]: the gates' in the low byte, and their values' in the high one.
};

/// Converts bf16 [rows, width] to FP8, or forms such a matrix on the way. Both sizes are multiples of 16.
struct Quantize {
  enum class Of {
    values,         ///< `input` in E4M3.
    gradient,       ///< `input` in E5M2.
    gated,          ///< A Glu's result in E4M3. `input` is twice as wide, and goes to `packed` if that is set.
    gated_gradient  ///< Of `packed` and `d_out`: the gradient of that input in E5M2, and the result `again`.
  };

  Of of = Of::values;
  bool gelu = false;
  int64_t rows = 0;
  int width = 0;
  const uint16_t* input = nullptr;
  const uint16_t* d_out = nullptr;
  Fp8Target target;
  Fp8Target again;
  bool is_measured = false;  ///< The target's `amax` is known.
  /// If the target has a limit, its rows are written already, and `input` need not be. Without an `input`, they always
  /// are, and so is the scale.
  bool has_rows = false;
  PackedGates packed;
};

void quantize(const Quantize& problem, Stream stream);

}  // namespace keel::kernels
