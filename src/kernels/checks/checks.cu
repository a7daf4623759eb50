#include "kernels/checks/checks.hpp"
#include "kernels/common/values.cuh"

namespace keel::kernels {
namespace {

constexpr int kComparingWarps = 32;

struct Differing {
  /// Adds those of the other lanes.
  KEEL_DEVICE void gather() {
    KEEL_UNROLLED (int bit = 1; bit < 32; bit *= 2) {
      first = min(first, shuffle_xor(first, bit));
      count += shuffle_xor(count, bit);
    }
  }

  int first;
  int count;
};

/// One thread block takes all.
template <typename Integer>
KEEL_KERNEL(32 * kComparingWarps, 1)
first_difference_kernel(Difference p) {
  const auto* values = static_cast<const Integer*>(p.values);
  const int size = static_cast<int>(p.size);
  Differing own{size, 0};
  for (int i = thread_index(); i < size; i += 32 * kComparingWarps) {
    const bool differs = values[i] != static_cast<const Integer*>(p.expected)[i];
    own = {min(own.first, differs ? i : size), own.count + (differs ? 1 : 0)};
  }
  own.gather();
  if (lane_index() == 0) shared<Differing>(8 * warp_index()) = own;
  sync_block();
  if (warp_index() != 0) return;
  own = shared<Differing>(8 * lane_index());
  own.gather();
  if (lane_index() != 0) return;
  *p.exists = own.count > 0;
  p.details[0] = own.first % size;
  p.details[1] = values[own.first % size];
  p.details[2] = own.count;
}

KEEL_KERNEL(32, 1) find_spike_kernel(Spike p) {
  if (thread_index() != 0) return;
  const float floor = p.floor != nullptr ? *p.floor : 0;
  const float spread = (*p.peak - floor) * (1 - (floor < 0 ? kPeakFadeBelowZero : kPeakFade));
  const float ratio = (*p.value - floor) / spread;
  *p.exists = ratio > p.factor && ratio < kInfinity;
  p.next[0] = spread;
  p.next[1] = fmaxf(floor + spread, *p.value);
  p.next[2] = fminf(fminf(floor + kPeakFade * spread, *p.value), 0);
}

}  // namespace

void first_difference(const Difference& p, Stream stream) {
  launch("first_difference", p.value_bytes == 2 ? first_difference_kernel<int16_t> : first_difference_kernel<int64_t>,
         {1, 32 * kComparingWarps, 8 * kComparingWarps}, stream, p);
}

void find_spike(const Spike& p, Stream stream) { launch("find_spike", find_spike_kernel, {1, 32, 0}, stream, p); }

}  // namespace keel::kernels
