#pragma once

#include <cstdint>

#include "kernels/common/launch.hpp"

// A small decoder's whole greedy rollout as one kernel. Its blocks are pre-norm: causal self-attention,
// cross-attention to a memory, and a GELU MLP, without biases.
namespace keel::kernels {

inline constexpr int kMaxRolloutLayers = 16;
inline constexpr int kRolloutHeadRows = 256;

struct Rollout {
  Element element = Element::bf16;
  int rows = 0;
  int steps = 0;
  int layers = 0;
  int width = 0;
  int heads = 0;
  int head_size = 0;
  int hidden = 0;
  int window = 0;
  int memory_tokens = 0;
  int vocabulary = 0;
  float epsilon = 0;
  /// [outputs, width], end to end: every layer's qkv, out, query, out and up; then kRolloutHeadRows of the head.
  uint16_t* matrices = nullptr;
  uint16_t* down = nullptr;             ///< [layers, width, hidden]
  const float* norms = nullptr;         ///< [3 * layers + 1, width]
  const float* embedding = nullptr;     ///< [vocabulary, width]
  const float* positions = nullptr;     ///< [steps, width]
  Rows memory_keys[kMaxRolloutLayers];  ///< [rows * memory_tokens, heads, head_size]
  Rows memory_values[kMaxRolloutLayers];
  const bool* replace = nullptr;  ///< [rows, steps + 1]: where the greedy choice takes the place of the token.
  const int64_t* tokens = nullptr;
  int64_t* chosen = nullptr;  ///< Only the replaced tokens are written.
  uint16_t* cache = nullptr;  ///< Room for [layers, rows, steps, 2, width].
};

/// Whether the kernel suits this GPU and these sizes. It reads no pointer.
bool takes_rollout(const Rollout& r);

void roll_out(const Rollout& r, Stream stream);

}  // namespace keel::kernels
