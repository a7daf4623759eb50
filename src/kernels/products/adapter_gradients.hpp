#pragma once

#include "kernels/common/launch.hpp"

namespace keel::kernels {

inline constexpr int kMaxAdapterParts = 3;
inline constexpr int kMaxFusedRank = 16;

/// Both products that LoRA's backward pass forms of the output's gradient, in one pass over it. For each part,
/// d_thin = scale * d_y * b and d_b = scale * d_y^T * thin. All sizes but `rows` are multiples of 8.
struct AdapterGradients {
  struct Part {
    int first = 0;  ///< Among the outputs.
    int width = 0;
  };

  Element element = Element::bf16;
  int rows = 0;
  int outputs = 0;
  int rank = 0;
  float scale = 0;
  int count = 0;
  Part parts[kMaxAdapterParts];
  const uint16_t* d_y = nullptr;   ///< [rows, outputs]
  const uint16_t* thin = nullptr;  ///< [rows, count * rank]
  const float* b = nullptr;        ///< [outputs, rank]
  uint16_t* d_thin = nullptr;
  float* d_b = nullptr;  ///< It is 0 outside the parts.
  float* room = nullptr;
};

/// The floats that `room` must hold.
int64_t adapter_gradients_room(const AdapterGradients& problem);

void adapter_gradients(const AdapterGradients& problem, Stream stream);

}  // namespace keel::kernels
