#pragma once

// The main loop of a fused product. Persistent thread blocks take tiles of 128 x 256, in clusters of two that lie below
// each other and share their loads of the right factor. One warp issues those loads and two warpgroups multiply. They
// leave each finished tile in shared memory, where seven more warps run its epilogue during the next tile's product.

#include <algorithm>

#include "kernels/common/hopper_stages.cuh"
#include "kernels/products/fused_product.hpp"

namespace keel::kernels::hopper {

inline constexpr int kProductTileRows = 128;
inline constexpr int kEpilogueWarps = 7;

struct TilePlace {
  int row;
  int across;  ///< Counted in tiles.
};

/// The right one is [columns, depth], except in a backward pass.
enum class Factors { forward, backward, e4m3 };

/// An epilogue adds `operator()(result, tile, warp)` to this, and overrides what differs. In an unnamed namespace, nvcc
/// would call its members unused on GPUs other than Hopper.
template <Element E>
struct PlainEpilogue {
  static constexpr Element kElement = E;
  static constexpr Factors kFactors = Factors::forward;
  static constexpr bool kPairsHalves = false;  ///< A tile has the same 128 columns of both halves of the result.

  /// It runs before the tile is ready.
  KEEL_DEVICE void prepare(TilePlace /*tile*/, int /*warp*/) const {}
  /// If so, the kernel ends at once.
  [[nodiscard]] KEEL_DEVICE bool is_needless() const { return false; }
};

/// Bands of rows, each column by column, so that a band's left factor stays in the L2 cache.
struct TileOrder {
  explicit TileOrder(const FusedProduct& p)
      : down(static_cast<int>(divide_up(p.rows, int64_t{2} * kProductTileRows))),
        across(static_cast<int>(divide_up(p.columns, kProductTileColumns))),
        band(p.terms[0].depth <= 2048 ? 16 : 8) {}

  template <typename Visit>
  KEEL_DEVICE void for_own_tiles(const Visit& visit) const {
    unsigned count = 0;
    for (int pair = block_index() / 2; pair < down * across; pair += block_count() / 2) {
      const int first = pair / (band * across) * band;
      const int height = min(band, down - first);
      const int within = pair - first * across;
      visit(TilePlace{(2 * (first + within % height) + block_index() % 2) * kProductTileRows, within / height},
            count++);
    }
  }

  int down;  // Counted in pairs of tiles.
  int across;
  int band;
};

struct ProductMaps {
  TensorMap left[2];
  TensorMap right[2];
  int steps[2];
  int tile_stride;  ///< In columns of the result, from one tile to the next.
  int half_stride;  ///< From a tile's first 128 columns to its others.
  const float* scales[2];
};

/// Shared memory.
struct ProductStages {
  static constexpr int kDepth = 3;
  using Left = Panels<kProductTileRows, 64>;
  static constexpr int kHalfBytes = 128 * 128;
  static constexpr int kStageBytes = Left::kBytes + 2 * kHalfBytes;
  static constexpr int kResult = kDepth * kStageBytes;
  static constexpr int kBarriers = kResult + 2 * kProductTileRows * kProductTileColumns;
  static constexpr int kResultFull = kBarriers + Pipeline<kDepth>::kBytes;
  static constexpr int kResultEmpty = kResultFull + 8;
  static constexpr int kSharedBytes = kResultEmpty + 8;
  static_assert(kSharedBytes <= kMaxSharedBytes);

  static KEEL_DEVICE Pipeline<kDepth> pipe() { return {kBarriers}; }
  static KEEL_DEVICE Left left(unsigned use) { return {kStageBytes * Pipeline<kDepth>::slot(use)}; }
  static KEEL_DEVICE int right(unsigned use) { return left(use).start + Left::kBytes; }
  static KEEL_DEVICE Tile<kProductTileColumns> result() { return {kResult}; }
};

template <bool Backward>
KEEL_DEVICE void load_factors(const ProductMaps& maps, const TileOrder& order) {
  using S = ProductStages;
  const int half = block_index() % 2;
  unsigned use = 0;
  order.for_own_tiles([&](TilePlace tile, unsigned) {
    const int column = tile.across * maps.tile_stride + half * maps.half_stride;
    KEEL_UNROLLED (int term = 0; term < 2; ++term) {
      for (int k = 0; k < 64 * maps.steps[term]; k += 64, ++use) {
        S::pipe().wait_empty(use);
        S::pipe().fill(use, S::kStageBytes, [&](int barrier) {
          tma_load(S::left(use).start, maps.left[term], tile.row, 0, k, barrier);
          const int own = S::right(use) + half * S::kHalfBytes;
          if constexpr (Backward) {
            tma_load_for_pair(own, maps.right[term], k, column, barrier);
            tma_load_for_pair(own + S::kHalfBytes / 2, maps.right[term], k, column + 64, barrier);
          } else {
            tma_load_for_pair(own, maps.right[term], column, k, barrier);
          }
        });
      }
    }
  });
  // This block must outlive the other one's last arrivals.
  for (int stage = 0; stage < S::kDepth; ++stage) S::pipe().wait_empty(use + stage);
}

template <typename Epilogue>
KEEL_DEVICE void multiply_tiles(const ProductMaps& maps, const TileOrder& order, int consumer) {
  using S = ProductStages;
  constexpr Element kE = Epilogue::kElement;
  constexpr bool kBackward = Epilogue::kFactors == Factors::backward;
  constexpr bool kFp8 = Epilogue::kFactors == Factors::e4m3;
  const auto release = [](unsigned use) {
    if (lane_index() < 2) mbarrier_arrive_at(lane_index(), S::pipe().filled(use) + 8);
  };
  unsigned use = 0;
  float sums[1][kProductTileColumns / 8][4] = {};
  const auto multiply = [&](auto is_fp8, int steps, bool adds) {
    for (int step = 0; step < steps; ++step, ++use) {
      S::pipe().wait_full(use);
      wgmma_fence();
      KEEL_UNROLLED (int k = 0; k < 64; k += 16) {
        KEEL_UNROLLED (int n = 0; n < kProductTileColumns; n += 128) {
          const uint64_t right = kBackward ? Panels<64, kProductTileColumns>{S::right(use)}.operand(k, n)
                                           : Panels<kProductTileColumns, 64>{S::right(use)}.operand(n, k);
          const uint64_t left = S::left(use).operand(64 * consumer, k);
          if constexpr (decltype(is_fp8)::value) {
            fp8_wgmma(sums[0] + n / 8, left, right, adds || step > 0 || k > 0);
          } else {
            product_wgmma<kE, kBackward>(sums[0] + n / 8, left, right, adds || step > 0 || k > 0);
          }
        }
      }
      wgmma_commit();
      wgmma_wait<1>();
      if (step > 0) release(use - 1);
    }
    wgmma_wait<0>();
    fence_operand(sums);
    if (steps > 0) release(use - 1);
  };
  const float scale = kFp8 ? *maps.scales[0] * *maps.scales[1] : 1;
  order.for_own_tiles([&](TilePlace, unsigned count) {
    if constexpr (kFp8) {
      multiply(std::true_type(), maps.steps[0], false);
      KEEL_UNROLLED (int i = 0; i < kProductTileColumns / 2; ++i) sums[0][i / 4][i % 4] *= scale;
      fence_operand(sums);
    }
    multiply(std::false_type(), (kFp8 ? 0 : maps.steps[0]) + maps.steps[1], kFp8);
    mbarrier_wait(S::kResultEmpty, (count + 1) & 1);
    KEEL_UNROLLED (int n = 0; n < kProductTileColumns / 8; n += 2) {
      uint32_t pairs[4];
      KEEL_UNROLLED (int i = 0; i < 4; ++i) {
        const float (&piece)[4] = sums[0][n + i / 2];
        pairs[i] = pack<kE>(piece[i % 2 == 0 ? 0 : 2], piece[i % 2 == 0 ? 1 : 3]);
      }
      stmatrix(S::result().at(16 * warp_index() + (lane_index() & 15), n + (lane_index() >> 4)), pairs);
    }
    mbarrier_arrive(S::kResultFull);
  });
}

template <typename Epilogue>
KEEL_KERNEL(32 * (9 + kEpilogueWarps), 1)
fused_product_kernel(KEEL_GRID_CONSTANT ProductMaps maps, TileOrder order, Epilogue epilogue) {
  if constexpr (kHopper) {
    using S = ProductStages;
    if (thread_index() == 0) {
      S::pipe().init(2 * 8);
      mbarrier_init(S::kResultFull, 32 * 8);
      mbarrier_init(S::kResultEmpty, 32 * kEpilogueWarps);
    }
    fence_proxy_async();
    sync_cluster();
    await_previous_kernel();
    if (epilogue.is_needless()) return;
    const int warp = shuffle(warp_index(), 0);
    if (warp < 8) {
      alloc_registers<168>();
      multiply_tiles<Epilogue>(maps, order, warp / 4);
    } else {
      dealloc_registers<88>();
      if (warp == 8 + kEpilogueWarps) return load_factors<Epilogue::kFactors == Factors::backward>(maps, order);
      order.for_own_tiles([&](TilePlace tile, unsigned count) {
        epilogue.prepare(tile, warp - 8);
        mbarrier_wait(S::kResultFull, count & 1);
        epilogue(S::result(), tile, warp - 8);
        mbarrier_arrive(S::kResultEmpty);
      });
    }
  }
}

template <typename Epilogue>
void launch_fused_product(const char* name, const FusedProduct& p, const Epilogue& epilogue, Stream stream) {
  ProductMaps maps{.tile_stride = Epilogue::kPairsHalves ? 128 : 256,
                   .half_stride = Epilogue::kPairsHalves ? p.columns / 2 : 128,
                   .scales = {p.scales[0], p.scales[1]}};
  for (int i = 0; i < 2 && p.terms[i].depth > 0; ++i) {
    const auto& [left, right, depth] = p.terms[i];
    maps.left[i] = make_tensor_map(left, p.rows, 1, depth, kProductTileRows, 1);
    maps.right[i] = Epilogue::kFactors == Factors::backward ? make_tensor_map(right, depth, 1, p.columns, 64, 1)
                                                            : make_tensor_map(right, p.columns, 1, depth, 128, 1);
    maps.steps[i] = static_cast<int>(divide_up(depth, 64));
  }
  const TileOrder order(p);
  Grid grid{
      .blocks = 2, .threads = 32 * (9 + kEpilogueWarps), .shared_bytes = ProductStages::kSharedBytes, .cluster = 2};
  static const int kPairs = resident_clusters(name, fused_product_kernel<Epilogue>, grid);
  grid.blocks = int64_t{2} * std::min(kPairs, order.down * order.across);
  grid.starts_early = true;
  launch(name, fused_product_kernel<Epilogue>, grid, stream, maps, order, epilogue);
}

}  // namespace keel::kernels::hopper
