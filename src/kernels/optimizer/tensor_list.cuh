#pragma once

#include "kernels/common/values.cuh"

namespace keel::kernels {

/// How the thread blocks of a grid are dealt out to `Count` tensors, which is a power of two.
template <int Count>
struct BlockEnds {
  template <typename BlocksOf>
  static BlockEnds of(const BlocksOf& blocks_of) {
    BlockEnds ends{};
    for (int i = 0; i < Count; ++i) ends.at[i] = (i == 0 ? 0 : ends.at[i - 1]) + static_cast<int>(blocks_of(i));
    return ends;
  }

  [[nodiscard]] int blocks() const { return at[Count - 1]; }
  [[nodiscard]] KEEL_DEVICE int first_block(int tensor) const { return tensor == 0 ? 0 : at[tensor - 1]; }

  [[nodiscard]] KEEL_DEVICE int own_tensor() const {
    int index = 0;
    for (int step = Count / 2; step > 0; step /= 2) index += at[index + step - 1] <= block_index() ? step : 0;
    return index;
  }

  int at[Count];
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

}  // namespace keel::kernels
