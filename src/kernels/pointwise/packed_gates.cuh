#pragma once

// Reads and writes the PackedGates of fp8.hpp. A block of 8 values has a bias: the float whose exponent the block
// stores, and whose mantissa is 128. Adding it to a value rounds that, and leaves the value's byte in the lowest bits.

#include "kernels/pointwise/fp8.cuh"

namespace keel::kernels {

inline constexpr uint32_t kZeroByte = 128;

/// Eight gates and their values, in the bytes that they were stored as.
struct GateBlocks {
  uint2 gates;
  uint2 values;
  uint32_t exponents;
};

/// Returns the block's exponent.
KEEL_DEVICE uint32_t pack_block(const Vec8& x, uint8_t* target) {
  // The largest value becomes 64 to 127 steps. The first factor keeps it from rounding up to 128.
  const uint32_t bias = (float_bits(largest_magnitude(0, x) * (0x1.02p0F * 0x1p17F)) & kExponentBits) | kZeroByte;
  const auto sum = [&](int i) { return float_bits(x.at[i] + float_from(bias)); };
  const auto four = [&](int i) { return column_of({sum(i), sum(i + 1), sum(i + 2), sum(i + 3)}, 0); };
  store_streaming(reinterpret_cast<uint2*>(target), uint2{four(0), four(4)});
  return bias >> 23;
}

KEEL_DEVICE Vec8 unpack_block(const uint2& bytes, uint32_t exponent) {
  const uint32_t bias = exponent << 23 | kZeroByte;
  Vec8 x;
  KEEL_UNROLLED (int i = 0; i < 8; ++i)
    x.at[i] = float_from(byte_permute(i < 4 ? bytes.x : bytes.y, bias, 0x7650 + i % 4)) - float_from(bias);
  return x;
}

KEEL_DEVICE void store_gates(const PackedGates& packed, int64_t row, int width, int column, const Vec8& gate,
                             const Vec8& value) {
  uint8_t* first = packed.bytes + 2 * row * width + column;
  packed.exponents[(row * width + column) / 8] =
      static_cast<uint16_t>(pack_block(gate, first) | pack_block(value, first + width) << 8);
}

KEEL_DEVICE GateBlocks load_gates(const PackedGates& packed, int64_t row, int width, int64_t column) {
  const uint8_t* first = packed.bytes + 2 * row * width + column;
  return {*reinterpret_cast<const uint2*>(first), *reinterpret_cast<const uint2*>(first + width),
          packed.exponents[(row * width + column) / 8]};
}

}  // namespace keel::kernels
