#include "kernels/common/values.cuh"
#include "kernels/pointwise/pointwise.hpp"

namespace keel::kernels {
namespace {

constexpr int kSumWarps = 16;
constexpr int kSumColumns = 32;
constexpr int kPartsAtOnce = 8 * kSumWarps;

/// Four lanes take the thread block's columns of a few parts.
template <Element E>
KEEL_KERNEL(32 * kSumWarps, 2)
sum_parts_kernel(KEEL_GRID_CONSTANT PartSums all) {
  int index = 0;
  int first = kSumColumns * block_index();
  while (first >= all.sums[index].width) first -= (all.sums[index++].width + kSumColumns - 1) & -kSumColumns;
  const PartSums::Sum& p = all.sums[index];
  const int column = first + 8 * (lane_index() % 4);
  const int count = column < p.width ? p.count : 0;
  Vec8 sum{};
  for (int part = thread_index() / 4; part < count; part += 4 * kPartsAtOnce) {
    Vec8 loaded[4];
    KEEL_UNROLLED (int i = 0; i < 4; ++i) {
      const int64_t at = int64_t{part + kPartsAtOnce * i} * p.width + column;
      loaded[i] = part + kPartsAtOnce * i >= count ? Vec8{}
                  : p.parts != nullptr             ? load(p.parts + at)
                                                   : load<E>(p.narrow_parts + at);
    }
    KEEL_UNROLLED (const Vec8& values : loaded) add_scaled(sum, 1, values);
  }
  KEEL_UNROLLED (float& value : sum.at) {
    KEEL_UNROLLED (int bit = 4; bit < 32; bit *= 2) value += shuffle_xor(value, bit);
  }
  if (lane_index() < 4) store(&shared<float>(4 * kSumColumns * warp_index() + 32 * lane_index()), sum);
  sync_block();
  if (thread_index() >= min(kSumColumns, p.width - first)) return;
  float total = p.adds ? p.result[first + thread_index()] : 0;
  KEEL_UNROLLED (int warp = 0; warp < kSumWarps; ++warp)
    total += shared<float>(4 * (kSumColumns * warp + thread_index()));
  p.result[first + thread_index()] = total;
}

}  // namespace

void sum_parts(const PartSums& problem, Stream stream) {
  int64_t blocks = 0;
  for (const PartSums::Sum& sum : problem.sums) blocks += divide_up(sum.width, kSumColumns);
  with_element(problem.element, [&](auto element) {
    launch("sum_parts", sum_parts_kernel<decltype(element)::value>,
           {blocks, 32 * kSumWarps, 4 * kSumColumns * kSumWarps}, stream, problem);
  });
}

}  // namespace keel::kernels
