#pragma once

// An Fp8Copy is written in tiles of 32 x 256. A thread takes 4 columns of 8 rows, and a warp 32 columns of 32. So both
// layouts are written in whole sectors, without shared memory.

#include "kernels/optimizer/optimizer.hpp"
#include "kernels/optimizer/tensor_list.cuh"
#include "kernels/pointwise/fp8.cuh"

namespace keel::kernels {

inline constexpr int kFp8TileThreads = 256;

constexpr int fp8_tiles_across(const Fp8Copy& copy) { return (copy.width + 255) / 256; }
constexpr int fp8_tiles(const Fp8Copy& copy) { return (copy.rows + 31) / 32 * fp8_tiles_across(copy); }

/// `values(places, runs)` gives the runs at two places. They are rounded to bf16 first, as a 16-bit copy would be.
/// Unless it `writes`, they are only measured.
template <typename Values>
KEEL_DEVICE void write_fp8_tile(const Fp8Copy& copy, int tile, float factor, bool writes, const Values& values) {
  const int across = fp8_tiles_across(copy);
  const int64_t row = 32 * (tile / across) + 8 * (lane_index() / 8);
  const int column = 256 * (tile % across) + 32 * warp_index() + 4 * (lane_index() % 8);
  float largest = 0;
  if (row < copy.rows && column < copy.width) {
    uint2 bytes[4];
    KEEL_UNROLLED (int pair = 0; pair < 4; ++pair) {
      const int64_t first = (row + int64_t{2} * pair) * copy.width + column;
      Vec4 runs[2];
      values({first, first + copy.width}, runs);
      Vec8 both;
      KEEL_UNROLLED (int i = 0; i < 8; ++i) both.at[i] = runs[i / 4].at[i % 4];
      both = rounded(both);
      largest = largest_magnitude(largest, both);
      bytes[pair] = to_fp8<false>(both, factor);
      if (!writes) continue;
      *reinterpret_cast<uint32_t*>(copy.target.rows + first) = bytes[pair].x;
      *reinterpret_cast<uint32_t*>(copy.target.rows + first + copy.width) = bytes[pair].y;
    }
    KEEL_UNROLLED (int c = 0; c < 4; ++c) {
      const auto four = [&](int pair) {
        return column_of({bytes[pair].x, bytes[pair].y, bytes[pair + 1].x, bytes[pair + 1].y}, c);
      };
      if (writes)
        *reinterpret_cast<uint2*>(copy.target.columns + int64_t{column + c} * copy.rows + row) = {four(0), four(2)};
    }
  }
  note_amax(copy.target, largest);
}

/// Converts again those whose amax calls for another scale than AdamW has used.
void mend_fp8_copies(const Fp8Copies& copies, Stream stream);

}  // namespace keel::kernels
