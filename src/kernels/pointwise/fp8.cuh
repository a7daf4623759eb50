#pragma once

// What every kernel that writes an Fp8Target does.

#include <cstring>

#include "kernels/common/values.cuh"
#include "kernels/pointwise/fp8.hpp"

namespace keel::kernels {

KEEL_DEVICE float largest_magnitude(float largest, const Vec8& x) {
  KEEL_UNROLLED (const float value : x.at) largest = fmaxf(largest, fabsf(value));
  return largest;
}

KEEL_DEVICE void note_amax(const Fp8Target& target, float largest) {
  largest = lanes_max<32>(largest);
  if (lane_index() == 0 && largest > *target.amax) atomic_max(*target.amax, largest);
}

KEEL_DEVICE bool has_limit(const Fp8Target& target) { return target.limit != nullptr && *target.limit > 0; }

KEEL_DEVICE float float_from(uint32_t bits) {
  float x = 0;
  memcpy(&x, &bits, sizeof x);
  return x;
}

KEEL_DEVICE float power_of_two_in(float x) { return float_from(float_bits(x) & kExponentBits); }

/// A weight's scale, from its `power` of two.
KEEL_DEVICE float dithered(const Fp8Target& target, float power) {
  const int level = target.step != nullptr ? static_cast<int>(*target.step * kDitherStride % kDitherLevels) : 0;
  return power * (1 + static_cast<float>(level) / kDitherLevels);
}

/// One thread of the grid `writes_scale`.
KEEL_DEVICE float factor_of(const Fp8Target& target, bool e5m2, bool writes_scale) {
  const float factor =
      (e5m2 ? kLargestE5m2 : kLargestE4m3) / fmaxf(has_limit(target) ? *target.limit : *target.amax, kLeastFp8Limit);
  if (target.limit != nullptr) {
    if (writes_scale) *target.scale = 1 / factor;
    return factor;
  }
  const float scale = dithered(target, 1 / power_of_two_in(factor));
  if (writes_scale) *target.scale = scale;
  return 1 / scale;
}

KEEL_DEVICE Vec8 rounded(const Vec8& x) { return widen<Element::bf16>(narrow<Element::bf16>(x)); }

template <bool E5m2>
KEEL_DEVICE uint2 to_fp8(Vec8 x, float factor) {
  float (&v)[8] = x.at;
  KEEL_UNROLLED (float& value : v) value = value * factor + value * 0;  // Infinity becomes NaN, not the largest value.
  return {pack_fp8<E5m2>(v[0], v[1], v[2], v[3]), pack_fp8<E5m2>(v[4], v[5], v[6], v[7])};
}

/// For a kernel that forms a matrix in 16 bits, and whose `target` has rows or is empty. Without a limit there is no
/// scale yet, so the rows are left to quantize(). That also writes the scale and the columns.
template <Element E, bool E5m2>
class EarlyRows {
 public:
  KEEL_DEVICE explicit EarlyRows(const Fp8Target& target)
      : target_(target), factor_(is_used() && has_limit(target) ? factor_of(target, E5m2, false) : 0) {}

  KEEL_DEVICE void write(uint16_t* matrix, int64_t at, const uint4& bits) {
    if (factor_ == 0 || target_.wide != nullptr) *reinterpret_cast<uint4*>(matrix + at) = bits;
    if (!is_used()) return;
    largest_ = largest_magnitude(largest_, widen<E>(bits));
    if (factor_ != 0) *reinterpret_cast<uint2*>(target_.rows + at) = to_fp8<E5m2>(widen<E>(bits), factor_);
  }

  /// By whole warps.
  KEEL_DEVICE void finish() const {
    if (is_used()) note_amax(target_, largest_);
  }

 private:
  [[nodiscard]] KEEL_DEVICE bool is_used() const { return E == Element::bf16 && target_.rows != nullptr; }

  const Fp8Target& target_;
  float factor_;
  float largest_ = 0;
};

/// One byte of each of four rows.
KEEL_DEVICE uint32_t column_of(const uint32_t (&rows)[4], int column) {
  const uint32_t pair = column | (4 + column) << 4;
  return byte_permute(byte_permute(rows[0], rows[1], pair), byte_permute(rows[2], rows[3], pair), 0x5410);
}

/// Eight rows of eight bytes, transposed.
KEEL_DEVICE void write_columns(uint8_t* first, int64_t stride, const uint2 (&rows)[2][4]) {
  KEEL_UNROLLED (int c = 0; c < 8; ++c) {
    const auto four = [&](const uint2(&own)[4]) {
      const auto word = [&](int row) { return c < 4 ? own[row].x : own[row].y; };
      return column_of({word(0), word(1), word(2), word(3)}, c % 4);
    };
    *reinterpret_cast<uint2*>(first + c * stride) = {four(rows[0]), four(rows[1])};
  }
}

}  // namespace keel::kernels
