// Persistent thread blocks take tiles of 128 x 256. The deepest products come first, and each goes to the run of blocks
// that has the least work so far.
// One warp loads, and two warpgroups multiply.

#include <algorithm>
#include <vector>

#include "kernels/common/hopper_stages.cuh"
#include "kernels/products/grouped_products.hpp"

namespace keel::kernels {
namespace hopper {

struct MappedProduct {
  TensorMap left;
  TensorMap right;
  GroupedProducts::Product sizes;
  int tiles_across;
  int tiles;  ///< Fewer than the grid has blocks.
  int first_block;
};

struct MappedProducts {
  MappedProduct at[kMaxGroupedProducts];
  int count;

  /// Calls `visit(product, row, column)`.
  template <typename Visit>
  KEEL_DEVICE void for_own_tiles(const Visit& visit) const {
    for (int index = 0; index < count; ++index) {
      const MappedProduct& p = at[index];
      const int own = block_index() - p.first_block + (block_index() < p.first_block ? block_count() : 0);
      if (own < p.tiles) visit(p, own / p.tiles_across * 128, own % p.tiles_across * 256);
    }
  }
};

/// Shared memory.
struct GroupedStages {
  using Left = Panels<64, 128>;
  using Right = Panels<64, 256>;
  using Stages = Pipeline<4>;
  static constexpr int kStageBytes = Left::kBytes + Right::kBytes;
  static constexpr int kSharedBytes = 4 * kStageBytes + Stages::kBytes;

  static KEEL_DEVICE Stages pipe() { return {4 * kStageBytes}; }
  static KEEL_DEVICE Left left(unsigned use) { return {kStageBytes * Stages::slot(use)}; }
  static KEEL_DEVICE Right right(unsigned use) { return {left(use).start + Left::kBytes}; }
};

template <Element E>
KEEL_DEVICE void multiply_grouped_tile(const GroupedProducts::Product& p, int first_row, int first_column, int consumer,
                                       unsigned& use) {
  using S = GroupedStages;
  float sums[1][32][4] = {};
  for (int done = 0; done < p.depth; done += 64, ++use) {
    S::pipe().wait_full(use);
    fence_operand(sums);
    wgmma_fence();
    KEEL_UNROLLED (int k = 0; k < 64; k += 16) {
      KEEL_UNROLLED (int n = 0; n < 256; n += 128)
        wgmma<E, 16, true, true>(sums[0] + n / 8, S::left(use).operand(k, 64 * consumer), S::right(use).operand(k, n));
    }
    wgmma_commit();
    wgmma_wait<1>();
    if (done > 0) S::pipe().release(use - 1);
  }
  wgmma_wait<0>();
  fence_operand(sums);
  S::pipe().release(use - 1);
  // Two lanes swap halves of two pieces, so that each has a run of four values.
  const bool is_odd = lane_index() % 2 == 1;
  const int column = first_column + (is_odd ? 8 : 0) + (first_held_column() & 4);
  float squares = 0;
  KEEL_UNROLLED (int r = 0; r < 2; ++r) {
    const int row = first_row + held_row<8>(r);
    auto* target = reinterpret_cast<float4*>(p.result + int64_t{row} * p.columns + column);
    KEEL_UNROLLED (int n = 0; n < 32; n += 2) {
      const auto own = [&](int piece, int i) { return sums[0][n + piece][2 * r + i]; };
      const float first = shuffle_xor(is_odd ? own(0, 0) : own(1, 0), 1);
      const float second = shuffle_xor(is_odd ? own(0, 1) : own(1, 1), 1);
      if (row >= p.rows || column + 8 * n >= p.columns) continue;
      const float4 run =
          is_odd ? float4{first, second, own(1, 0), own(1, 1)} : float4{own(0, 0), own(0, 1), first, second};
      const float4 before = p.adds ? target[int64_t{2} * n] : float4{};
      const float4 sum{before.x + run.x, before.y + run.y, before.z + run.z, before.w + run.w};
      target[int64_t{2} * n] = sum;
      squares += (sum.x * sum.x + sum.y * sum.y) + (sum.z * sum.z + sum.w * sum.w);
    }
  }
  squares = lanes_sum<32>(squares);
  const int tile = first_row / 128 * ((p.columns + 255) / 256) + first_column / 256;
  if (lane_index() == 0) p.part_norms[8 * tile + warp_index()] = sqrtf(squares);
}

template <Element E>
KEEL_KERNEL(9 * 32, 1)
grouped_products_kernel(KEEL_GRID_CONSTANT MappedProducts all) {
  if constexpr (kHopper) {
    using S = GroupedStages;
    if (thread_index() == 0) S::pipe().init(8);
    fence_proxy_async();
    sync_block();
    const int warp = shuffle(warp_index(), 0);
    unsigned use = 0;
    if (warp < 8) {
      all.for_own_tiles([&](const MappedProduct& p, int row, int column) {
        multiply_grouped_tile<E>(p.sizes, row, column, warp / 4, use);
      });
      return;
    }
    all.for_own_tiles([&](const MappedProduct& p, int row, int column) {
      for (int k = 0; k < p.sizes.depth; k += 64, ++use) {
        S::pipe().wait_empty(use);
        S::pipe().fill(use, S::kStageBytes, [&](int barrier) {
          S::left(use).load(p.left, k, 0, barrier, row);
          S::right(use).load(p.right, k, 0, barrier, column);
        });
      }
    });
  }
}

constexpr int kTileOverhead = 400;  // An estimate: starting and storing a tile take as long as so much depth.

/// Adds `work` to the `count` neighbouring blocks that have the least, and returns the first of them.
inline int deal_out(std::vector<int>& loads, int count, int work) {
  const auto blocks = static_cast<int>(loads.size());
  std::vector<std::pair<int, int>> runs(blocks);  // The largest load of each, and the sum.
  for (int first = 0; first < blocks; ++first) {
    for (int i = first; i < first + count; ++i)
      runs[first] = {std::max(runs[first].first, loads[i % blocks]), runs[first].second + loads[i % blocks]};
  }
  const auto first = static_cast<int>(std::min_element(runs.begin(), runs.end()) - runs.begin());
  for (int i = first; i < first + count; ++i) loads[i % blocks] += work;
  return first;
}

}  // namespace hopper

bool groups_product(int64_t rows, int64_t columns) {
  const DeviceInfo device = device_info();
  return device.hopper && 2 * grouped_product_tiles(rows, columns) <= device.multiprocessors;
}

void grouped_products(const GroupedProducts& problem, Stream stream) {
  std::vector<GroupedProducts::Product> sorted(problem.products, problem.products + problem.count);
  std::sort(sorted.begin(), sorted.end(), [](const auto& a, const auto& b) { return a.depth > b.depth; });
  hopper::MappedProducts all{{}, problem.count};
  std::vector<int> loads(device_info().multiprocessors);
  for (int i = 0; i < problem.count; ++i) {
    const GroupedProducts::Product& p = sorted[i];
    const auto across = static_cast<int>(divide_up(p.columns, 256));
    const auto tiles = static_cast<int>(grouped_product_tiles(p.rows, p.columns));
    all.at[i] = {hopper::make_tensor_map(p.left, p.depth, 1, p.rows, 64, 1),
                 hopper::make_tensor_map(p.right, p.depth, 1, p.columns, 64, 1),
                 p,
                 across,
                 tiles,
                 hopper::deal_out(loads, tiles, p.depth + hopper::kTileOverhead)};
  }
  with_element(problem.element, [&](auto element) {
    launch("grouped_products", hopper::grouped_products_kernel<decltype(element)::value>,
           {device_info().multiprocessors, 9 * 32, hopper::GroupedStages::kSharedBytes}, stream, all);
  });
}

}  // namespace keel::kernels
