#pragma once

#include "models/property/predictor.hpp"
#include "nn/stack.hpp"

namespace keel::models {

struct VaeModelConfig {
  /// The model.* keys.
  static VaeModelConfig read(Config& config);

  nn::StackConfig decoder;
  int64_t encoder_layers = 3;
  int64_t latent = 128;
  int64_t memory_tokens = 16;
  double log_variance_limit = 10;

  /// The means of the last latent units come from the composition alone, through an MLP. Only they feed the Tc head.
  int64_t composition_latent = 16;
  int64_t composition_width = 256;
  double composition_dropout = 0;

  int64_t max_elements = 10;
  int64_t max_digits = 8;
  int64_t max_tokens = 47;

  // Without members in either of these, the latent's own head predicts Tc.
  PredictorConfig tc_predictor;
  NetworksConfig tc_ensemble;  ///< Plain MLPs, which only the weights of a stored run can have.

  /// Of the decoder's sequences: the start token and the formula, or the formula and the end token.
  [[nodiscard]] int64_t length() const { return max_tokens + 1; }
};

/// The values that a batch's `digits` take: none, ten digits and the dot.
inline constexpr int64_t kDigitSymbols = 12;

}  // namespace keel::models
