// A thread block sums the squares of one part of a tensor, and a second kernel adds each tensor's parts in a fixed
// order.

#include <cstring>

#include "kernels/optimizer/optimizer.hpp"
#include "kernels/optimizer/tensor_list.cuh"

namespace keel::kernels {
namespace {

constexpr int kSquaringWarps = 8;
constexpr int kTotallingWarps = 32;

using NormEnds = BlockEnds<kMaxNormedTensors>;

/// The first warp has the result.
template <int Warps>
KEEL_DEVICE float block_total(float value) {
  value = lanes_sum<32>(value);
  if (lane_index() == 0) shared<float>(4 * warp_index()) = value;
  sync_block();
  return lanes_sum<Warps>(shared<float>(4 * (lane_index() % Warps)));
}

KEEL_KERNEL(32 * kSquaringWarps, 4)
square_parts_kernel(KEEL_GRID_CONSTANT Norms p, KEEL_GRID_CONSTANT NormEnds ends) {
  constexpr int kStride = 4 * 32 * kSquaringWarps;
  const int index = ends.own_tensor();
  const Norms::Tensor& t = p.tensors[index];
  const int64_t first =
      int64_t{kValuesOfNormPart} * (block_index() - ends.first_block(index)) + int64_t{4} * thread_index();
  Vec4 runs[kValuesOfNormPart / kStride];
  KEEL_UNROLLED (int i = 0; i < kValuesOfNormPart / kStride; ++i) {
    const int64_t at = first + int64_t{kStride} * i;
    runs[i] = load_run(t.values + at, t.size - at);
  }
  float sum = 0;
  KEEL_UNROLLED (const Vec4& run : runs) {
    KEEL_UNROLLED (const float value : run.at) {
      uint32_t bits = 0;
      memcpy(&bits, &value, sizeof bits);
      const float2 pair = t.holds_pairs ? unpack<Element::bf16>(bits) : float2{value, 0};
      sum += pair.x * pair.x + pair.y * pair.y;
    }
  }
  sum = block_total<kSquaringWarps>(sum);
  if (thread_index() == 0) p.parts[block_index()] = sum;
}

KEEL_KERNEL(32 * kTotallingWarps, 1)
total_squares_kernel(KEEL_GRID_CONSTANT Norms p, KEEL_GRID_CONSTANT NormEnds ends) {
  float sum = 0;
  for (int part = ends.first_block(block_index()) + thread_index(); part < ends.at[block_index()];
       part += 32 * kTotallingWarps)
    sum += p.parts[part];
  sum = block_total<kTotallingWarps>(sum);
  if (thread_index() == 0) p.results[block_index()] = sqrtf(sum);
}

}  // namespace

void norms(const Norms& p, Stream stream) {
  const auto ends = NormEnds::of([&](int i) { return divide_up(p.tensors[i].size, kValuesOfNormPart); });
  launch("square_parts", square_parts_kernel, {ends.blocks(), 32 * kSquaringWarps, 4 * kSquaringWarps}, stream, p,
         ends);
  launch("total_squares", total_squares_kernel, {p.count, 32 * kTotallingWarps, 4 * kTotallingWarps}, stream, p, ends);
}

}  // namespace keel::kernels
