#pragma once

// A thread rotates eight pairs, so a head takes size / 16 neighbouring lanes.

#include "kernels/common/values.cuh"

namespace keel::kernels {

/// Eight values of a head's first half, and their partners in the second.
struct Pairs {
  Vec8 half[2];
};

KEEL_DEVICE float& value_of(Pairs& x, int i) { return x.half[i / 8].at[i % 8]; }

/// Those that begin at `first`, in a head of that `size`.
KEEL_DEVICE Pairs load_pairs(const float* first, int size) { return {{load(first), load(first + size / 2)}}; }

/// The mean of a * b over a whole head.
KEEL_DEVICE float mean_product(const Pairs& a, const Pairs& b, int size) {
  float sum = dot(a.half[0], b.half[0]) + dot(a.half[1], b.half[1]);
  KEEL_UNROLLED (int bit = 1; bit < 32; bit *= 2) {
    if (16 * bit < size) sum += shuffle_xor(sum, bit);
  }
  return sum / static_cast<float>(size);
}

KEEL_DEVICE Pairs normed_head(Pairs x, Pairs weight, int size, float epsilon) {
  const float inverse_rms = 1 / sqrtf(mean_product(x, x, size) + epsilon);
  KEEL_UNROLLED (int i = 0; i < 16; ++i) value_of(x, i) *= inverse_rms * value_of(weight, i);
  return x;
}

KEEL_DEVICE Pairs rotated(const Pairs& x, const Pairs& angles, float sign) {
  Pairs result;
  KEEL_UNROLLED (int i = 0; i < 8; ++i) {
    const float cosine = angles.half[0].at[i], sine = sign * angles.half[1].at[i];
    result.half[0].at[i] = x.half[0].at[i] * cosine - x.half[1].at[i] * sine;
    result.half[1].at[i] = x.half[1].at[i] * cosine + x.half[0].at[i] * sine;
  }
  return result;
}

}  // namespace keel::kernels
