#include "kernels/common/values.cuh"
#include "kernels/pointwise/pointwise.hpp"

namespace keel::kernels {
namespace {

constexpr int kNf4Threads = 256;
constexpr int kNf4Runs = 4;  // Of eight values, per thread.

template <Element E>
KEEL_KERNEL(kNf4Threads, 1)
expand_nf4_kernel(Nf4Codes p, uint16_t* result) {
  const auto run = [](int i) { return (int64_t{block_index()} * kNf4Runs + i) * kNf4Threads + thread_index(); };
  uint32_t codes[kNf4Runs];
  uint32_t scales[kNf4Runs];
  KEEL_UNROLLED (int i = 0; i < kNf4Runs; ++i) {
    codes[i] = 8 * run(i) < p.size ? load_streaming(p.codes + run(i)) : 0;
    scales[i] = 8 * run(i) < p.size ? p.scales[run(i) / 8] : 0;
  }
  const float level = p.levels[lane_index() % 16];
  KEEL_UNROLLED (int i = 0; i < kNf4Runs; ++i) {
    Vec8 values;
    // A byte has its first value in the upper half.
    KEEL_UNROLLED (int j = 0; j < 8; ++j)
      values.at[j] = shuffle(level, static_cast<int>(codes[i] >> 4 * (j ^ 1) & 15)) * unpack<E>(scales[i]).x;
    if (8 * run(i) < p.size) store<E>(result + 8 * run(i), values);
  }
}

}  // namespace

void expand_nf4(const Nf4Codes& matrix, uint16_t* result, Stream stream) {
  with_element(matrix.element, [&](auto element) {
    const Grid grid{divide_up(matrix.size, int64_t{8} * kNf4Runs * kNf4Threads), kNf4Threads, 0};
    launch("expand_nf4", expand_nf4_kernel<decltype(element)::value>, grid, stream, matrix, result);
  });
}

}  // namespace keel::kernels
