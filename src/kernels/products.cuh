#pragma once

// A thread block's products with tiles: by warpgroup instructions in code for sm_90a, and by mma.sync elsewhere.
// A product is only started; it may be read after finish().

#include "kernels/tiles.cuh"
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#include "kernels/warpgroup.cuh"
#endif

namespace keel::kernels {

/// Pieces k and k + 1 of a product, as the left operand of the next.
template <Element E, int N>
KEEL_DEVICE void to_fragment(uint32_t (&fragment)[4], const float (&a)[N][4], int k) {
  KEEL_UNROLL for (int i = 0; i < 4; ++i) fragment[i] = pack<E>(a[k + i / 2][2 * (i % 2)], a[k + i / 2][2 * (i % 2) + 1]);
}

template <Element E, int Warps>
struct WarpProducts {
  /// Waits until all tiles that the block has started to load can be multiplied.
  static KEEL_DEVICE void await_tiles() {
    wait_copies();
    sync_block();
  }


  /// product = a[16M * Warps, Width] * b[8N, Width]^T
  template <int M, int N, int Width>
  static KEEL_DEVICE void multiply_transposed(float (&product)[M][N][4], Tile<Width> a, Tile<Width> b) {
    const int lane = lane_index();
    const int a_place = Tile<Width>::place((Warps == 1 ? 0 : 16 * warp_index()) + (lane & 15), lane >> 4);
    const int b_place = Tile<Width>::place((lane & 7) + ((lane >> 4) << 3), (lane >> 3) & 1);
    KEEL_UNROLL for (int m = 0; m < M; ++m) {
      KEEL_UNROLL for (int i = 0; i < 4 * N; ++i) product[m][i / 4][i % 4] = 0;
    }
    KEEL_UNROLL for (int k = 0; k < Width / 16; ++k) {
      uint32_t left[M][4];
      KEEL_UNROLL for (int m = 0; m < M; ++m) load_matrices<false>(left[m], a.moved(a_place, 16 * Warps * m, 2 * k));
      KEEL_UNROLL for (int n = 0; n < N; n += 2) {
        uint32_t right[4];
        load_matrices<false>(right, b.moved(b_place, 8 * n, 2 * k));
        add_pair(product, n, left, right);
      }
    }
  }

  /// sum += a[16M * Warps, 8N] * b[8N, Width], with `a` rounded to 16 bits.
  template <int M, int N, int Width>
  static KEEL_DEVICE void multiply_add(float (&sum)[M][Width / 8][4], const float (&a)[M][N][4], Tile<Width> b) {
    const int b_place = Tile<Width>::place(lane_index() & 15, lane_index() >> 4);
    KEEL_UNROLL for (int k = 0; k < N; k += 2) {
      uint32_t left[M][4];
      KEEL_UNROLL for (int m = 0; m < M; ++m) to_fragment<E>(left[m], a[m], k);
      KEEL_UNROLL for (int n = 0; n < Width / 8; n += 2) {
        uint32_t right[4];
        load_matrices<true>(right, b.moved(b_place, 8 * k, n));
        add_pair(sum, n, left, right);
      }
    }
  }

  template <typename... Sums>
  static KEEL_DEVICE void finish(Sums&... /*sums*/) {}

 private:
  template <int M, int N>
  static KEEL_DEVICE void add_pair(float (&sum)[M][N][4], int n, const uint32_t (&left)[M][4], const uint32_t (&right)[4]) {
    KEEL_UNROLL for (int m = 0; m < M; ++m) {
      mma<E>(sum[m][n], left[m], right[0], right[1]);
      mma<E>(sum[m][n + 1], left[m], right[2], right[3]);
    }
  }
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

/// The same for four warps, and tiles that start at a multiple of 1,024 bytes.
template <Element E>
struct WarpgroupProducts {
  static KEEL_DEVICE void await_tiles() {
    wait_copies();
    warpgroup::publish();
    sync_block();
  }


  template <int M, int N, int Width>
  static KEEL_DEVICE void multiply_transposed(float (&product)[M][N][4], Tile<Width> a, Tile<Width> b) {
    warpgroup::begin();
    KEEL_UNROLL for (int m = 0; m < M; ++m) {
      warpgroup::multiply_transposed<E, false>(product[m], part(a, 64 * m, 0), part(b, 0, 0));
      KEEL_UNROLL for (int k = 16; k < Width; k += 16) warpgroup::multiply_transposed<E, true>(product[m], part(a, 64 * m, k), part(b, 0, k));
    }
    warpgroup::commit();
  }

  template <int M, int N, int Width>
  static KEEL_DEVICE void multiply_add(float (&sum)[M][Width / 8][4], const float (&a)[M][N][4], Tile<Width> b) {
    uint32_t left[M][N / 2][4];
    KEEL_UNROLL for (int i = 0; i < M * N; i += 2) to_fragment<E>(left[i / N][i % N / 2], a[i / N], i % N);
    pin(left);
    pin(sum);
    warpgroup::begin();
    KEEL_UNROLL for (int k = 0; k < N / 2; ++k) {
      KEEL_UNROLL for (int m = 0; m < M; ++m) {
        KEEL_UNROLL for (int n = 0; n < Width; n += 64) warpgroup::multiply_add<E>(sum[m] + n / 8, left[m][k], part(b, 16 * k, n));
      }
    }
    warpgroup::commit();
  }

  template <typename... Sums>
  static KEEL_DEVICE void finish(Sums&... sums) {
    warpgroup::wait();
    (pin(sums), ...);
  }

 private:
  template <int Width>
  static KEEL_DEVICE uint64_t part(Tile<Width> tile, int row, int column) {
    const int bytes = row * Tile<Width>::kRowBytes + column / 64 * Tile<Width>::kPanelBytes + 2 * (column % 64);
    return warpgroup::describe(tile.start, 8 * Tile<Width>::kRowBytes) + (bytes >> 4);
  }

  template <typename T, int M, int N>
  static KEEL_DEVICE void pin(T (&values)[M][N][4]) {
    KEEL_UNROLL for (int i = 0; i < 4 * M * N; ++i) warpgroup::pin(values[i / (4 * N)][i / 4 % N][i % 4]);
  }
};

template <Element E, int Warps, int Width>
using Products = std::conditional_t<Warps == 4 && Width >= 64, WarpgroupProducts<E>, WarpProducts<E, Warps>>;

#else

template <Element E, int Warps, int Width>
using Products = WarpProducts<E, Warps>;

#endif

}  // namespace keel::kernels
