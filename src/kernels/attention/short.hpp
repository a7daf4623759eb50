#pragma once

#include <cstdint>

#include "kernels/common/launch.hpp"

// Attention in sequences so short that a thread block takes a whole head of one, in either pass.
namespace keel::kernels {

inline constexpr int kMaxShortLength = 64;

/// Without `d_out` it writes `out`. With it, it computes the probabilities again and writes the three gradients.
struct ShortAttention {
  Element element = Element::bf16;
  int batch = 0;
  int queries = 0;  ///< Per sequence, as are the keys.
  int keys = 0;
  int heads = 0;
  int size = 0;    ///< 32 or 64.
  int window = 0;  ///< Above 0, query t sees only so many keys up to key t.
  Rows q, k, v;
  const bool* key_mask = nullptr;  ///< [batch, keys]: which are seen. Optional.
  Rows out;
  Rows d_out, dq, dk, dv;
};

void short_attention(const ShortAttention& problem, Stream stream);

}  // namespace keel::kernels
