#pragma once

#include "kernels/common/launch.hpp"

// The formula VAE's loss, which in LibTorch is some 170 launches. ops/vae_loss.hpp explains the fields.
namespace keel::kernels {

enum VaeFigure {
  kVaeLoss,
  kFormulaLoss,
  kTcLoss,
  kMagpieLoss,
  kStoichiometryLoss,
  kKlLoss,
  kKl,
  kSaturated,
  kRealRows,
  kRowsWithTc,
  kTokens,
  kRightTokens,
  kExactRows,
  kVaeFigures
};

inline constexpr int kVaeFigureStride = 8;    ///< LibTorch is slow to join tensors that are not aligned.
inline constexpr float kTcSmoothing = 0.05F;  ///< In deviations: below this, the absolute error turns quadratic.

/// Without `d_loss` it writes each row's `figures`, and with it the gradients. All but the logits are contiguous.
struct VaeLoss {
  template <typename T>
  struct Prediction {
    const T* values = nullptr;
    T* gradient = nullptr;
    int width = 0;
  };

  Element element = Element::bf16;
  int rows = 0;
  int length = 0;
  int64_t logit_stride = 0;  ///< From one token to the next.
  Prediction<uint16_t> logits, magpie, stoichiometry;
  Prediction<float> tc, mean, log_variance;

  const int64_t* labels = nullptr;
  const bool* counted = nullptr;
  const bool* has_tc = nullptr;
  const bool* saturated = nullptr;
  const float* true_tc = nullptr;
  const float* true_magpie = nullptr;
  const float* composition = nullptr;

  float formula_weight = 0;
  float tc_weight = 0;
  float magpie_weight = 0;
  float stoichiometry_weight = 0;
  float free_bits = 0;
  const float* kl_weight = nullptr;
  const int64_t* step_rows = nullptr;
  const int64_t* step_rows_with_tc = nullptr;

  float* figures = nullptr;  ///< [rows, kVaeFigures, kVaeFigureStride], padded with zeros.
  const float* d_loss = nullptr;
};

void vae_loss(const VaeLoss& problem, Stream stream);

}  // namespace keel::kernels
