#include <algorithm>

#include "kernels/common/values.cuh"
#include "kernels/pointwise/pointwise.hpp"

namespace keel::kernels {
namespace {

KEEL_KERNEL(256, 4) scale_kernel(float* values, int64_t size, const float* given) {
  const float factor = *given;
  if (factor == 1) return;
  const int64_t first = int64_t{256} * block_index() + thread_index();
  for (int64_t run = first; run < size / 4; run += int64_t{256} * block_count()) {
    float4& four = reinterpret_cast<float4*>(values)[run];
    four = {four.x * factor, four.y * factor, four.z * factor, four.w * factor};
  }
  if (first < size % 4) values[size - 1 - first] *= factor;
}

}  // namespace

void scale_unless_by_one(float* values, int64_t size, const float* factor, Stream stream) {
  launch("scale", scale_kernel, {std::min(divide_up(size, 1024), int64_t{8} * device_info().multiprocessors), 256, 0},
         stream, values, size, factor);
}

}  // namespace keel::kernels
