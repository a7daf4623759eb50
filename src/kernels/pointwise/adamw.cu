#include "kernels/common/values.cuh"
#include "kernels/pointwise/pointwise.hpp"

namespace keel::kernels {
namespace {

constexpr int kAdamWThreads = 256;
constexpr int kAdamWRuns = 2;  // Of four values, per thread.

struct BlockEnds {
  int at[kMaxAdamWTensors];
};

struct alignas(16) Vec4 {
  float at[4];
};

/// Of a tensor's last run, only `count` values exist.
KEEL_DEVICE Vec4 load_run(const float* source, int64_t count) {
  if (count >= 4) return *reinterpret_cast<const Vec4*>(source);
  return {{count > 0 ? source[0] : 0, count > 1 ? source[1] : 0, count > 2 ? source[2] : 0, 0}};
}

KEEL_DEVICE void store_run(float* target, int64_t count, const Vec4& x) {
  if (count >= 4) {
    *reinterpret_cast<Vec4*>(target) = x;
    return;
  }
  KEEL_UNROLLED (int i = 0; i < 3; ++i) {
    if (i < count) target[i] = x.at[i];
  }
}

template <Element E>
KEEL_KERNEL(kAdamWThreads, 4)
adamw_kernel(KEEL_GRID_CONSTANT AdamWStep p, KEEL_GRID_CONSTANT BlockEnds ends) {
  if (*p.rejected != 0) return;
  int index = 0;
  for (int step = kMaxAdamWTensors / 2; step > 0; step /= 2)
    index += ends.at[index + step - 1] <= block_index() ? step : 0;
  const AdamWStep::Tensor& t = p.tensors[index];
  const int64_t block = block_index() - (index == 0 ? 0 : ends.at[index - 1]);
  const auto start = [&](int run) { return 4 * ((block * kAdamWRuns + run) * kAdamWThreads + thread_index()); };

  Vec4 value[kAdamWRuns], gradient[kAdamWRuns], first[kAdamWRuns], second[kAdamWRuns];
  KEEL_UNROLLED (int run = 0; run < kAdamWRuns; ++run) {
    const int64_t at = start(run);
    value[run] = load_run(t.value + at, t.size - at);
    gradient[run] = load_run(t.gradient + at, t.size - at);
    first[run] = load_run(t.first_moment + at, t.size - at);
    second[run] = load_run(t.second_moment + at, t.size - at);
  }
  const float factor = 1 / *p.divisor;
  const float decay = *p.lr * p.weight_decay;
  const float rate = *p.lr / -expm1f(*p.count * log1pf(-p.first_rate));
  const float correction = 1 / sqrtf(-expm1f(*p.count * log1pf(-p.second_rate)));
  KEEL_UNROLLED (int run = 0; run < kAdamWRuns; ++run) {
    float (&w)[4] = value[run].at;
    KEEL_UNROLLED (int i = 0; i < 4; ++i) {
      const float g = gradient[run].at[i] * factor;
      const float m = first[run].at[i] += p.first_rate * (g - first[run].at[i]);
      const float v = second[run].at[i] += p.second_rate * (g * g - second[run].at[i]);
      w[i] -= decay * w[i] + rate * m / (sqrtf(v) * correction + p.epsilon);
    }
    const int64_t at = start(run);
    store_run(t.value + at, t.size - at, value[run]);
    store_run(t.first_moment + at, t.size - at, first[run]);
    store_run(t.second_moment + at, t.size - at, second[run]);
    if (t.copy == nullptr) continue;
    if (at + 4 <= t.size) {
      *reinterpret_cast<uint2*>(t.copy + at) = {pack<E>(w[0], w[1]), pack<E>(w[2], w[3])};
    } else {
      KEEL_UNROLLED (int i = 0; i < 3; ++i) {
        if (at + i < t.size) t.copy[at + i] = static_cast<uint16_t>(pack<E>(w[i], 0));
      }
    }
  }
}

}  // namespace

void adamw(const AdamWStep& problem, Stream stream) {
  BlockEnds ends{};
  int64_t blocks = 0;
  for (int i = 0; i < kMaxAdamWTensors; ++i) {
    blocks += divide_up(problem.tensors[i].size, int64_t{4} * kAdamWRuns * kAdamWThreads);
    ends.at[i] = static_cast<int>(blocks);
  }
  with_element(problem.element, [&](auto element) {
    launch("adamw", adamw_kernel<decltype(element)::value>, {blocks, kAdamWThreads, 0}, stream, problem, ends);
  });
}

}  // namespace keel::kernels
