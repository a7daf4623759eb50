#pragma once

// Stages of shared memory that TMA fills and wgmma reads.

#include "kernels/common/products.cuh"

namespace keel::kernels::hopper {

/// A tile as TMA writes it: all rows' first 64 columns, then all rows' next 64.
template <int Rows, int Width>
struct Panels {
  static constexpr int kPanelBytes = 128 * Rows;
  static constexpr int kBytes = 2 * Rows * Width;

  int start;

  [[nodiscard]] KEEL_DEVICE int at(int row, int chunk) const {
    return start + chunk / 8 * kPanelBytes + 128 * row + 16 * ((chunk ^ row) & 7);
  }

  [[nodiscard]] KEEL_DEVICE uint64_t operand(int row, int column) const {
    return moved(wgmma_descriptor(start, 1024, kPanelBytes), column / 64 * kPanelBytes + 128 * row + 2 * (column % 64));
  }

  KEEL_DEVICE void load(const TensorMap& map, int row, int head, int barrier, int first_column = 0) const {
    KEEL_UNROLLED (int column = 0; column < Width; column += 64)
      tma_load(at(0, column / 8), map, row, head, first_column + column, barrier);
  }
};

/// The mbarriers of `Depth` stages that the producer fills and the consumers empty. Uses are numbered from 0.
/// Where threads read and write the stages themselves, `EveryLane` arrives: compute-sanitizer cannot follow one lane
/// that speaks for its warp.
template <int Depth, bool EveryLane = false>
struct Pipeline {
  static constexpr int kLanes = EveryLane ? 32 : 1;
  static constexpr int kBytes = 16 * Depth;

  int start;

  static KEEL_DEVICE int slot(unsigned use) { return static_cast<int>(use % Depth); }
  [[nodiscard]] KEEL_DEVICE int filled(unsigned use) const { return start + 16 * slot(use); }

  KEEL_DEVICE void init(int consumer_warps, int producer_warps = 1) const {
    for (int use = 0; use < Depth; ++use) {
      mbarrier_init(filled(use), kLanes * producer_warps);
      mbarrier_init(filled(use) + 8, kLanes * consumer_warps);
    }
  }

  KEEL_DEVICE void wait_empty(unsigned use) const { mbarrier_wait(filled(use) + 8, (use / Depth + 1) & 1); }
  KEEL_DEVICE void wait_full(unsigned use) const { mbarrier_wait(filled(use), use / Depth & 1); }

  /// By the producer's warp, once it has written its own part: `load(barrier)` starts copies of `bytes`.
  template <typename Load>
  KEEL_DEVICE void fill(unsigned use, int bytes, const Load& load) const {
    sync_warp();
    if (lane_index() != 0) return EveryLane ? mbarrier_arrive(filled(use)) : void();
    mbarrier_expect(filled(use), bytes);
    load(filled(use));
  }

  /// In place of fill(), by each warp that has written a part.
  KEEL_DEVICE void publish(unsigned use) const {
    sync_warp();
    if (lane_index() < kLanes) mbarrier_arrive(filled(use));
  }

  KEEL_DEVICE void release(unsigned use) const {
    sync_warp();
    if (lane_index() < kLanes) mbarrier_arrive(filled(use) + 8);
  }
};

}  // namespace keel::kernels::hopper
