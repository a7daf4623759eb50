#pragma once

// Tiles in shared memory and a warp's products with them.
//
// A product lies in registers as float[M][N][4]: M pieces of 16 rows by N pieces of 8 columns. Of each piece,
// lane l holds row l/4 in [0] and [1], and row l/4 + 8 in [2] and [3], at columns 2*(l%4) and the next.

#include "kernels/values.cuh"

namespace keel::kernels {

/// Rows of `Width` 16-bit values, cut into chunks of 16 bytes. The chunks of a row are permuted by the row's
/// number, so that the same chunk of eight neighbouring rows falls into eight different banks.
template <int Width>
struct Tile {
  static constexpr int kRowBytes = 2 * Width;
  static constexpr int kChunks = Width / 8;
  static constexpr int kLineChunks = Width == 32 ? 4 : 8;

  int start;

  static KEEL_DEVICE int place(int row, int chunk) {
    return row * kRowBytes + ((chunk ^ (Width == 32 ? (row >> 1) & 3 : row & 7)) << 4);
  }

  [[nodiscard]] KEEL_DEVICE int at(int row, int chunk) const { return start + place(row, chunk); }

  /// A lane's `place` moved by a multiple of 16 rows and an even number of chunks. With both known at compile time,
  /// a whole product needs four address registers.
  [[nodiscard]] KEEL_DEVICE int moved(int lane_place, int rows, int chunks) const {
    return start + (lane_place ^ ((chunks % kLineChunks) << 4)) + rows * kRowBytes +
           ((chunks - chunks % kLineChunks) << 4);
  }

  [[nodiscard]] KEEL_DEVICE Tile from_row(int row) const { return {start + row * kRowBytes}; }
};

/// Starts copying `Count` rows into `tile`. `source(row)` is a valid address for every row; rows from `valid` on
/// become zeros. Neighbouring lanes read one cache line.
template <int Count, int Threads, int Width, typename Source>
KEEL_DEVICE void load_tile(Tile<Width> tile, int valid, const Source& source) {
  constexpr int kLanes = Tile<Width>::kLineChunks;
  constexpr int kRowsAtOnce = Threads / kLanes;
  static_assert(Count % kRowsAtOnce == 0);
  const int chunk = thread_index() & (kLanes - 1);
  KEEL_UNROLL for (int first = 0; first < Count; first += kRowsAtOnce) {
    const int row = first + static_cast<int>(static_cast<unsigned>(thread_index()) / kLanes);
    const uint16_t* from = source(row) + chunk * 8;
    KEEL_UNROLL for (int line = 0; line < Tile<Width>::kChunks; line += kLanes) {
      copy_async<16>(tile.at(row, chunk) + line * 16, from + line * 8, row < valid);
    }
  }
}

/// product = a[16M, Width] * b[8N, Width]^T
template <Element E, int M, int N, int Width>
KEEL_DEVICE void multiply_transposed(float (&product)[M][N][4], Tile<Width> a, Tile<Width> b) {
  const int lane = lane_index();
  const int a_place = Tile<Width>::place(lane & 15, lane >> 4);
  const int b_place = Tile<Width>::place((lane & 7) + ((lane >> 4) << 3), (lane >> 3) & 1);
  KEEL_UNROLL for (int m = 0; m < M; ++m) {
    KEEL_UNROLL for (int i = 0; i < 4 * N; ++i) product[m][i / 4][i % 4] = 0;
  }
  KEEL_UNROLL for (int k = 0; k < Width / 16; ++k) {
    uint32_t left[M][4];
    KEEL_UNROLL for (int m = 0; m < M; ++m) load_matrices<false>(left[m], a.moved(a_place, 16 * m, 2 * k));
    KEEL_UNROLL for (int n = 0; n < N; n += 2) {
      uint32_t right[4];
      load_matrices<false>(right, b.moved(b_place, 8 * n, 2 * k));
      KEEL_UNROLL for (int m = 0; m < M; ++m) {
        mma<E>(product[m][n], left[m], right[0], right[1]);
        mma<E>(product[m][n + 1], left[m], right[2], right[3]);
      }
    }
  }
}

/// sum += a[16M, 8N] * b[8N, Width], with `a` rounded to 16 bits.
template <Element E, int M, int N, int Width>
KEEL_DEVICE void multiply_add(float (&sum)[M][Width / 8][4], const float (&a)[M][N][4], Tile<Width> b) {
  const int b_place = Tile<Width>::place(lane_index() & 15, lane_index() >> 4);
  KEEL_UNROLL for (int k = 0; k < N; k += 2) {
    uint32_t left[M][4];
    KEEL_UNROLL for (int m = 0; m < M; ++m) {
      KEEL_UNROLL for (int i = 0; i < 4; ++i) {
        left[m][i] = pack<E>(a[m][k + i / 2][2 * (i % 2)], a[m][k + i / 2][2 * (i % 2) + 1]);
      }
    }
    KEEL_UNROLL for (int n = 0; n < Width / 8; n += 2) {
      uint32_t right[4];
      load_matrices<true>(right, b.moved(b_place, 8 * k, n));
      KEEL_UNROLL for (int m = 0; m < M; ++m) {
        mma<E>(sum[m][n], left[m], right[0], right[1]);
        mma<E>(sum[m][n + 1], left[m], right[2], right[3]);
      }
    }
  }
}

/// A lane holds two rows of each 16; this is the r-th of all that it holds.
KEEL_DEVICE int held_row(int r) { return 8 * r + (lane_index() >> 2); }

/// Calls `visit(value, column)` for the lane's part of its r-th row. The columns count from the lane's first.
template <int M, int N, typename Visit>
KEEL_DEVICE void for_row(float (&values)[M][N][4], int r, const Visit& visit) {
  KEEL_UNROLL for (int i = 0; i < 2 * N; ++i) visit(values[r / 2][i / 2][2 * (r % 2) + i % 2], 8 * (i / 2) + i % 2);
}

KEEL_DEVICE int first_held_column() { return 2 * (lane_index() & 3); }

/// Hands a warp's product to `write(row, column, bits)` in runs of eight values, so that stores fill cache lines.
/// `scratch` is shared memory that no other warp uses.
template <Element E, int M, int Width, typename Write>
KEEL_DEVICE void write_rows(const float (&values)[M][Width / 8][4], Tile<Width> scratch, const Write& write) {
  sync_warp();
  KEEL_UNROLL for (int r = 0; r < 2 * M; ++r) {
    KEEL_UNROLL for (int n = 0; n < Width / 8; ++n) {
      shared<uint32_t>(scratch.at(held_row(r), n) + 2 * first_held_column()) =
          pack<E>(values[r / 2][n][2 * (r % 2)], values[r / 2][n][2 * (r % 2) + 1]);
    }
  }
  sync_warp();
  KEEL_UNROLL for (int first = 0; first < 2 * M * Width; first += 32) {
    const int row = (first + lane_index()) / Tile<Width>::kChunks;
    const int chunk = (first + lane_index()) % Tile<Width>::kChunks;
    write(row, 8 * chunk, shared<uint4>(scratch.at(row, chunk)));
  }
}

}  // namespace keel::kernels
