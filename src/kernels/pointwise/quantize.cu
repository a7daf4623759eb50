// A thread takes 16 rows of 8 columns, and a warp 64 of 64. So both results are written in whole sectors, without
// shared memory.

#include "kernels/common/values.cuh"
#include "kernels/pointwise/pointwise.hpp"

namespace keel::kernels {
namespace {

constexpr int kQuantizeWarps = 4;
constexpr int kMeasuringBlocks = 1056;

KEEL_DEVICE float largest_magnitude(float largest, const Vec8& x) {
  KEEL_UNROLLED (const float value : x.at) largest = fmaxf(largest, fabsf(value));
  return largest;
}

KEEL_DEVICE void note_amax(const Quantize& p, float largest) {
  largest = lanes_max<32>(largest);
  if (lane_index() == 0 && largest > *p.amax) atomic_max(*p.amax, largest);
}

KEEL_DEVICE bool has_limit(const Quantize& p) { return p.limit != nullptr && *p.limit > 0; }

KEEL_KERNEL(256, 1)
amax_kernel(Quantize p) {
  if (has_limit(p)) return;
  float largest = 0;
  for (int64_t at = int64_t{8} * (block_index() * 256 + thread_index()); at < p.rows * p.columns;
       at += int64_t{8} * 256 * block_count())
    largest = largest_magnitude(largest, load<Element::bf16>(p.input + at));
  note_amax(p, largest);
}

template <bool E5m2>
KEEL_KERNEL(32 * kQuantizeWarps, 4)
quantize_kernel(Quantize p) {
  const int across = (p.columns + 63) / 64;
  const int tile = block_index() * kQuantizeWarps + warp_index();
  const int64_t row = int64_t{64} * (tile / across) + int64_t{16} * (lane_index() / 8);
  const int column = 64 * (tile % across) + 8 * (lane_index() % 8);
  const float factor = (E5m2 ? kLargestE5m2 : kLargestE4m3) / fmaxf(has_limit(p) ? *p.limit : *p.amax, kLeastFp8Limit);
  if (tile == 0 && lane_index() == 0) *p.scale = 1 / factor;

  float largest = 0;
  if (row < p.rows && column < p.columns) {
    uint32_t down[8][4];
    KEEL_UNROLLED (int part = 0; part < 4; ++part) {
      const auto at = [&](int i) { return (row + int64_t{4} * part + i) * p.columns + column; };
      Vec8 x[4];
      KEEL_UNROLLED (int i = 0; i < 4; ++i) x[i] = load<Element::bf16>(p.input + at(i));
      KEEL_UNROLLED (int i = 0; i < 4; ++i) {
        largest = largest_magnitude(largest, x[i]);
        float (&v)[8] = x[i].at;
        KEEL_UNROLLED (float& value : v)
          value = value * factor + value * 0;  // Infinity becomes NaN, not the largest value.
        *reinterpret_cast<uint2*>(p.output + at(i)) = {pack_fp8<E5m2>(v[0], v[1], v[2], v[3]),
                                                       pack_fp8<E5m2>(v[4], v[5], v[6], v[7])};
      }
      KEEL_UNROLLED (int c = 0; c < 8; ++c)
        down[c][part] = pack_fp8<E5m2>(x[0].at[c], x[1].at[c], x[2].at[c], x[3].at[c]);
    }
    KEEL_UNROLLED (int c = 0; c < 8; ++c)
      *reinterpret_cast<uint4*>(p.transposed + (column + c) * p.rows + row) = {down[c][0], down[c][1], down[c][2],
                                                                               down[c][3]};
  }
  note_amax(p, largest);
}

}  // namespace

void quantize(const Quantize& p, Stream stream) {
  const Grid measuring{std::min<int64_t>(divide_up(p.rows * p.columns, 8 * 256), kMeasuringBlocks), 256, 0};
  launch("amax", amax_kernel, measuring, stream, p);
  const Grid grid{divide_up(divide_up(p.rows, 64) * divide_up(p.columns, 64), kQuantizeWarps), 32 * kQuantizeWarps, 0};
  launch("quantize", p.e5m2 ? quantize_kernel<true> : quantize_kernel<false>, grid, stream, p);
}

}  // namespace keel::kernels
