#pragma once

#include "kernels/common/launch.hpp"

namespace keel::kernels {

/// ops/sampling.hpp explains the fields.
struct TokenDraw {
  Element element = Element::bf16;
  int64_t rows = 0;
  int vocabulary = 0;
  int64_t stride = 0;
  const uint16_t* narrow_logits = nullptr;
  const float* wide_logits = nullptr;  ///< In place of those.
  const float* uniform = nullptr;      ///< Optional with a `top_k` of 1.
  float inverse_temperature = 1;
  int top_k = 0;
  float top_p = 1;  ///< Only with a `top_k`.
  int64_t* tokens = nullptr;
  bool* is_finite = nullptr;
};

inline constexpr int kMaxDrawnVocabulary = 1 << 19;
inline constexpr int kMaxTopK = 256;

void draw_tokens(const TokenDraw& problem, Stream stream);

}  // namespace keel::kernels
