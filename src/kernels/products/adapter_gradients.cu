// A thread block takes a band of rows and a strip of 512 columns, in tiles of 128 x 128. Each warp multiplies 16 rows
// of a tile by b, and 16 of its columns by thin. A second kernel adds up the strips' sums, and the bands'.

#include <algorithm>

#include "kernels/common/tiles.cuh"
#include "kernels/products/adapter_gradients.hpp"

namespace keel::kernels {
namespace {

constexpr int kAdapterThreads = 256;
constexpr int kAdapterTile = 128;
constexpr int kStripTiles = 4;
constexpr int kStripColumns = kStripTiles * kAdapterTile;

/// The room holds [strips, rows, kMaxFusedRank] of d_thin, and then [bands, outputs, kMaxFusedRank] of d_b.
struct AdapterSplit {
  explicit AdapterSplit(const AdapterGradients& p) {
    for (int i = 0; i < p.count; ++i)
      first_strip[i] = strips, strips += static_cast<int>(divide_up(p.parts[i].width, kStripColumns));
    first_strip[p.count] = strips;
    // At most one wave. A band of a single tile would write a quarter as much as it reads.
    const int most_bands = std::max(2 * device_info().multiprocessors / strips, 1);
    band_rows = kAdapterTile * std::max(static_cast<int>(divide_up(p.rows, int64_t{kAdapterTile} * most_bands)), 2);
    bands = static_cast<int>(divide_up(p.rows, band_rows));
    first_of_b = int64_t{strips} * p.rows * kMaxFusedRank;
  }

  int first_strip[kMaxAdapterParts + 1] = {};
  int strips = 0;
  int band_rows;
  int bands;
  int64_t first_of_b;
};

/// Shared memory.
struct AdapterTiles {
  static constexpr int kStageBytes = 2 * kAdapterTile * kAdapterTile;
  static constexpr int kThin = 2 * kStageBytes + 2 * kStripColumns * kMaxFusedRank;
  static constexpr int kBytes = kThin + 2 * 32 * kAdapterTile;
  static_assert(kBytes <= kMaxSharedBytes);

  static KEEL_DEVICE Tile<kAdapterTile> d_y(int tile) { return {tile % 2 * kStageBytes}; }
  /// The strip's four tiles lie side by side.
  static KEEL_DEVICE Tile<64> b() { return {2 * kStageBytes}; }
  static KEEL_DEVICE Tile<32> thin() { return {kThin}; }
};

/// A warp's 16 rows from `first` on, of those below `end`.
KEEL_DEVICE void store_sums(float* target, int first, int end, const float (&sums)[2][4]) {
  KEEL_UNROLLED (int i = 0; i < 8; i += 2) {
    const int64_t row = first + held_row<kAdapterThreads / 32>(i / 2 % 2);
    const int column = 8 * (i / 4) + first_held_column();
    const float2 pair{sums[i / 4][i % 4], sums[i / 4][i % 4 + 1]};
    if (row < end) *reinterpret_cast<float2*>(target + row * kMaxFusedRank + column) = pair;
  }
}

template <Element E>
KEEL_KERNEL(kAdapterThreads, 2)
adapter_gradients_kernel(KEEL_GRID_CONSTANT AdapterGradients p, KEEL_GRID_CONSTANT AdapterSplit split) {
  using S = AdapterTiles;
  const int strip = block_index() % split.strips;
  const int band = block_index() / split.strips;
  int part = 0;
  while (strip >= split.first_strip[part + 1]) ++part;
  const int first_column = p.parts[part].first + kStripColumns * (strip - split.first_strip[part]);
  const int end_column = p.parts[part].first + p.parts[part].width;
  const int end_row = min(p.rows, split.band_rows * (band + 1));
  const int thread = thread_index();
  const int half = 8 * (thread % 2);  // Two threads copy a row of b or of thin.

  const auto start_loading = [&](int first_row, int tile) {
    const int column = first_column + kAdapterTile * tile + 8 * (thread % 16);
    KEEL_UNROLLED (int step = 0; step < kAdapterTile; step += 16) {
      const int row = step + thread / 16;
      const bool exists = first_row + row < end_row && column < end_column;
      copy_async<16>(S::d_y(tile).at(row, thread % 16),
                     p.d_y + (exists ? int64_t{first_row + row} * p.outputs + column : 0), exists);
    }
    if (tile > 0) return;
    const int64_t row = first_row + thread / 2;
    const bool exists = row < end_row && half < p.rank;
    copy_async<16>(S::thin().at(thread / 2, thread % 2), p.thin + (exists ? (row * p.count + part) * p.rank + half : 0),
                   exists);
  };
  start_loading(split.band_rows * band, 0);
  KEEL_UNROLLED (int tile = 0; tile < kStripTiles; ++tile) {
    const int64_t column = first_column + kAdapterTile * tile + thread / 2;
    Vec8 scaled{};
    if (column < end_column && half < p.rank) add_scaled(scaled, p.scale, load(p.b + column * p.rank + half));
    shared<uint4>(S::b().at(thread / 2, 2 * tile + thread % 2)) = narrow<E>(scaled);
  }

  const int lane = lane_index();
  const int rows_place = Tile<kAdapterTile>::place(16 * warp_index() + lane % 16, lane / 16);
  const int columns_place = Tile<kAdapterTile>::place(lane % 8 + lane / 16 * 8, 2 * warp_index() + lane / 8 % 2);
  const auto add = [](float (&sums)[2][4], const uint32_t (&left)[4], const uint32_t (&right)[4]) {
    mma<E>(sums[0], left, right[0], right[1]);
    mma<E>(sums[1], left, right[2], right[3]);
  };
  float d_b[kStripTiles][2][4] = {};
  for (int first_row = split.band_rows * band; first_row < end_row; first_row += kAdapterTile) {
    float d_thin[2][4] = {};
    uint32_t thin[kAdapterTile / 16][4];
    KEEL_UNROLLED (int tile = 0; tile < kStripTiles; ++tile) {
      wait_copies();
      sync_block();
      if (tile + 1 < kStripTiles) {
        start_loading(first_row, tile + 1);
      } else if (first_row + kAdapterTile < end_row) {
        start_loading(first_row + kAdapterTile, 0);
      }
      KEEL_UNROLLED (int k = 0; k < kAdapterTile / 16; ++k) {
        if (tile == 0) ldmatrix<true>(thin[k], S::thin().moved(Tile<32>::place(lane % 16, lane / 16), 16 * k, 0));
        uint32_t left[4];
        uint32_t right[4];
        ldmatrix<false>(left, S::d_y(tile).moved(rows_place, 0, 2 * k));
        ldmatrix<true>(right, S::b().moved(Tile<64>::place(lane % 16, lane / 16), 16 * k, 2 * tile));
        add(d_thin, left, right);
        ldmatrix<true>(left, S::d_y(tile).moved(columns_place, 16 * k, 0));
        add(d_b[tile], left, thin[k]);
      }
    }
    store_sums(p.room + int64_t{strip} * p.rows * kMaxFusedRank, first_row, end_row, d_thin);
  }
  KEEL_UNROLLED (int tile = 0; tile < kStripTiles; ++tile) {
    store_sums(p.room + split.first_of_b + int64_t{band} * p.outputs * kMaxFusedRank,
               first_column + kAdapterTile * tile, end_column, d_b[tile]);
  }
}

/// The sum of `count` pairs that lie `stride` floats apart.
KEEL_DEVICE float2 sum_of_pairs(const float* first, int64_t stride, int count) {
  constexpr int kAtOnce = 16;
  float2 sum{};
  for (int start = 0; start < count; start += kAtOnce) {
    float2 pairs[kAtOnce];
    KEEL_UNROLLED (int i = 0; i < kAtOnce; ++i)
      pairs[i] = start + i < count ? *reinterpret_cast<const float2*>(first + (start + i) * stride) : float2{};
    KEEL_UNROLLED (const float2& pair : pairs) sum.x += pair.x, sum.y += pair.y;
  }
  return sum;
}

/// Eight threads take a row of d_b, or after those a row of d_thin.
template <Element E>
KEEL_KERNEL(kAdapterThreads, 4)
sum_adapter_gradients_kernel(KEEL_GRID_CONSTANT AdapterGradients p, KEEL_GRID_CONSTANT AdapterSplit split) {
  const int64_t index = int64_t{kAdapterThreads / 8} * block_index() + thread_index() / 8;
  const int column = 2 * (thread_index() % 8);
  if (column >= p.rank) return;
  if (index < p.outputs) {
    bool is_adapted = false;
    for (int i = 0; i < p.count; ++i)
      is_adapted |= index >= p.parts[i].first && index < p.parts[i].first + p.parts[i].width;
    const float2 sum = sum_of_pairs(p.room + split.first_of_b + index * kMaxFusedRank + column,
                                    int64_t{p.outputs} * kMaxFusedRank, is_adapted ? split.bands : 0);
    *reinterpret_cast<float2*>(p.d_b + index * p.rank + column) = {p.scale * sum.x, p.scale * sum.y};
    return;
  }
  const int64_t row = index - p.outputs;
  for (int i = 0; i < p.count && row < p.rows; ++i) {
    const float2 sum = sum_of_pairs(p.room + (int64_t{split.first_strip[i]} * p.rows + row) * kMaxFusedRank + column,
                                    int64_t{p.rows} * kMaxFusedRank, split.first_strip[i + 1] - split.first_strip[i]);
    *reinterpret_cast<uint32_t*>(p.d_thin + (row * p.count + i) * p.rank + column) = pack<E>(sum.x, sum.y);
  }
}

}  // namespace

int64_t adapter_gradients_room(const AdapterGradients& p) {
  const AdapterSplit split(p);
  return split.first_of_b + int64_t{split.bands} * p.outputs * kMaxFusedRank;
}

void adapter_gradients(const AdapterGradients& p, Stream stream) {
  const AdapterSplit split(p);
  with_element(p.element, [&](auto element) {
    constexpr Element kE = decltype(element)::value;
    launch("adapter_gradients", adapter_gradients_kernel<kE>,
           {int64_t{split.strips} * split.bands, kAdapterThreads, AdapterTiles::kBytes}, stream, p, split);
    launch("sum_adapter_gradients", sum_adapter_gradients_kernel<kE>,
           {divide_up(int64_t{p.outputs} + p.rows, kAdapterThreads / 8), kAdapterThreads, 0}, stream, p, split);
  });
}

}  // namespace keel::kernels
