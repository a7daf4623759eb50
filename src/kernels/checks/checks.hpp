#pragma once

#include "kernels/common/launch.hpp"

// ops/checks.hpp explains these.
namespace keel::kernels {

struct Difference {
  const void* values = nullptr;
  const void* expected = nullptr;
  int value_bytes = 0;  ///< They are signed integers of 2 or 8 bytes.
  int64_t size = 0;
  bool* exists = nullptr;
  int64_t* details = nullptr;
};

void first_difference(const Difference& problem, Stream stream);

inline constexpr float kPeakFade = 0.01F;
inline constexpr float kPeakFadeBelowZero = 0.05F;  ///< There the peak starts at 0, far above any value seen.

struct Spike {
  const float* value = nullptr;
  const float* peak = nullptr;
  const float* floor = nullptr;  ///< Optional.
  float factor = 0;
  bool* exists = nullptr;
  float* next = nullptr;  ///< The spread, the peak and the floor.
};

void find_spike(const Spike& problem, Stream stream);

}  // namespace keel::kernels
