#include "kernels/common/values.cuh"
#include "kernels/pointwise/pointwise.hpp"

namespace keel::kernels {
namespace {

constexpr int kSumWarps = 8;

/// A thread block takes eight columns, and each thread a few parts.
template <Element E>
KEEL_KERNEL(32 * kSumWarps, 1)
sum_parts_kernel(KEEL_GRID_CONSTANT PartSums all) {
  int index = 0;
  int column = 8 * block_index();
  while (column >= all.sums[index].width) column -= all.sums[index++].width;
  const PartSums::Sum& p = all.sums[index];
  Vec8 sum{};
  for (int part = thread_index(); part < p.count; part += 32 * kSumWarps) {
    const int64_t at = int64_t{part} * p.width + column;
    add_scaled(sum, 1, p.parts != nullptr ? load(p.parts + at) : load<E>(p.narrow_parts + at));
  }
  KEEL_UNROLLED (float& value : sum.at) value = lanes_sum<32>(value);
  if (lane_index() == 0) store(&shared<float>(32 * warp_index()), sum);
  sync_block();
  if (thread_index() != 0) return;
  KEEL_UNROLLED (int warp = 1; warp < kSumWarps; ++warp) add_scaled(sum, 1, load(&shared<float>(32 * warp)));
  if (p.adds) add_scaled(sum, 1, load(p.result + column));
  store(p.result + column, sum);
}

}  // namespace

void sum_parts(const PartSums& problem, Stream stream) {
  int64_t blocks = 0;
  for (const PartSums::Sum& sum : problem.sums) blocks += sum.width / 8;
  with_element(problem.element, [&](auto element) {
    launch("sum_parts", sum_parts_kernel<decltype(element)::value>, {blocks, 32 * kSumWarps, 32 * kSumWarps}, stream,
           problem);
  });
}

}  // namespace keel::kernels
