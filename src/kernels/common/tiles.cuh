#pragma once

// Tiles in shared memory, and tiles in registers.
//
// A warp's part of an accumulator lies in registers as float[M][N][4]: M pieces of 16 rows by N pieces of 8 columns.
// The block's warps take turns, 16 rows each. Of each piece, lane l holds row l/4 in [0] and [1], and row l/4 + 8 in
// [2] and [3], at columns 2*(l%4) and the next.

#include "kernels/common/values.cuh"

namespace keel::kernels {

/// Rows of `Width` 16-bit values, cut into chunks of 16 bytes. The chunks of a row are swizzled by the row's
/// number, so that the same chunk of eight neighbouring rows falls into eight different banks. Each eight rows
/// lie as panels of 64 columns, one after the other: the layout that wgmma reads.
template <int Width>
struct Tile {
  static constexpr int kRowBytes = 2 * Width;
  static constexpr int kChunks = Width / 8;
  static constexpr int kLineChunks = Width == 32 ? 4 : 8;

  static constexpr int kPanelBytes = 8 * 16 * kLineChunks;

  int start;

  static KEEL_DEVICE int place(int row, int chunk) {
    const int swizzled = (chunk & (kLineChunks - 1)) ^ (Width == 32 ? (row >> 1) & 3 : row & 7);
    return (row & ~7) * kRowBytes + (chunk >> 3) * kPanelBytes + 16 * ((row & 7) * kLineChunks + swizzled);
  }

  [[nodiscard]] KEEL_DEVICE int at(int row, int chunk) const { return start + place(row, chunk); }

  /// A lane's `place` moved by a multiple of 16 rows and an even number of chunks. With both known at compile time,
  /// a whole product needs four address registers.
  [[nodiscard]] KEEL_DEVICE int moved(int lane_place, int rows, int chunks) const {
    return start + (lane_place ^ ((chunks % kLineChunks) << 4)) + rows * kRowBytes + chunks / kLineChunks * kPanelBytes;
  }

  [[nodiscard]] KEEL_DEVICE Tile from_row(int row) const { return {start + row * kRowBytes}; }
};

/// Starts copying `Count` rows into `tile`. `source(row)`, called in order, is a valid address for every row; rows from
/// `valid` on become zeros. Neighbouring lanes read one cache line.
template <int Count, int Threads, int Width, typename Source>
KEEL_DEVICE void load_tile(Tile<Width> tile, int valid, const Source& source) {
  constexpr int kLanes = Tile<Width>::kLineChunks;
  constexpr int kRowsAtOnce = Threads / kLanes;
  static_assert(Count % kRowsAtOnce == 0);
  const int chunk = thread_index() & (kLanes - 1);
  const int column = 8 * chunk;
  KEEL_UNROLLED (int first = 0; first < Count; first += kRowsAtOnce) {
    const int row = first + static_cast<int>(static_cast<unsigned>(thread_index()) / kLanes);
    const uint16_t* from = source(row);
    KEEL_UNROLLED (int line = 0; line < Tile<Width>::kChunks; line += kLanes) {
      copy_async<16>(tile.at(row, chunk) + line / kLanes * Tile<Width>::kPanelBytes, from + (line * 8 + column),
                     row < valid);
    }
  }
}

/// A lane holds two rows of each 16; this is the r-th of all that it holds, counted within the block.
template <int Warps>
KEEL_DEVICE int held_row(int r) {
  return 16 * (r / 2 * Warps + (Warps == 1 ? 0 : warp_index())) + 8 * (r % 2) + (lane_index() >> 2);
}

/// Calls `visit(value, column)` for the lane's part of its r-th row. The columns count from the lane's first.
template <int M, int N, typename Visit>
KEEL_DEVICE void for_row(float (&values)[M][N][4], int r, const Visit& visit) {
  KEEL_UNROLLED (int i = 0; i < 2 * N; ++i) visit(values[r / 2][i / 2][2 * (r % 2) + i % 2], 8 * (i / 2) + i % 2);
}

KEEL_DEVICE int first_held_column() { return 2 * (lane_index() & 3); }

/// Rounds an accumulator into a tile.
template <Element E, int Warps, int M, int Width>
KEEL_DEVICE void store_tile(Tile<Width> tile, const float (&values)[M][Width / 8][4]) {
  KEEL_UNROLLED (int r = 0; r < 2 * M; ++r) {
    KEEL_UNROLLED (int n = 0; n < Width / 8; ++n) {
      shared<uint32_t>(tile.at(held_row<Warps>(r), n) + 2 * first_held_column()) =
          pack<E>(values[r / 2][n][2 * (r % 2)], values[r / 2][n][2 * (r % 2) + 1]);
    }
  }
}

/// Rounds the lane's r-th row of an accumulator, times `factor`, into the `row` if that `exists`. The row's four lanes
/// swap their pairs first, so that each stores runs of eight values.
template <Element E, int N>
KEEL_DEVICE void write_row(uint16_t* row, bool exists, const float (&values)[N][4], int r, float factor) {
  KEEL_UNROLLED (int n = 0; n < N; n += 4) {
    uint32_t pairs[4];
    KEEL_UNROLLED (int i = 0; i < 4; ++i)
      pairs[i] = pack<E>(values[n + i][2 * r] * factor, values[n + i][2 * r + 1] * factor);
    KEEL_UNROLLED (int bit = 1; bit < 4; bit *= 2) {
      const bool is_upper = (lane_index() & bit) != 0;
      KEEL_UNROLLED (int low = 0; low < 4 - bit; low += 3 - bit) {
        const uint32_t other = shuffle_xor(is_upper ? pairs[low] : pairs[low + bit], bit);
        pairs[low] = is_upper ? other : pairs[low];
        pairs[low + bit] = is_upper ? pairs[low + bit] : other;
      }
    }
    if (exists) reinterpret_cast<uint4*>(row)[n + (lane_index() & 3)] = {pairs[0], pairs[1], pairs[2], pairs[3]};
  }
}

/// Hands an accumulator to `write(row, column, bits)` in runs of eight values, so that stores fill cache lines. Each
/// warp passes its own rows through `scratch`, which nothing may still be reading.
template <Element E, int Warps, int M, int Width, typename Write>
KEEL_DEVICE void write_rows(const float (&values)[M][Width / 8][4], Tile<Width> scratch, const Write& write) {
  store_tile<E, Warps>(scratch, values);
  sync_warp();
  KEEL_UNROLLED (int r = 0; r < 2 * M; ++r) {
    // Eight lanes to a row, and so to a cache line.
    constexpr int kLanes = Tile<Width>::kLineChunks;
    KEEL_UNROLLED (int first = 0; first < 8; first += 32 / kLanes) {
      const int row = (held_row<Warps>(r) & ~7) + first + lane_index() / kLanes;
      KEEL_UNROLLED (int line = 0; line < Tile<Width>::kChunks; line += kLanes) {
        const int chunk = line + lane_index() % kLanes;
        write(row, 8 * chunk, shared<uint4>(scratch.at(row, chunk)));
      }
    }
  }
}

}  // namespace keel::kernels
