#pragma once

#include "ops/backend.hpp"

// The formula VAE's loss, from what its decoder and its heads predict.
namespace keel::ops {

/// The logits are [rows, length, vocabulary] and `tc` is [rows]. The others are [rows, their width].
struct VaePredictions {
  at::Tensor logits;
  at::Tensor magpie;
  at::Tensor stoichiometry;  ///< Logits of the elements' shares.
  // In fp32.
  at::Tensor tc;
  at::Tensor mean;
  at::Tensor log_variance;
};

struct VaeTargets {
  at::Tensor labels;
  at::Tensor counted;  ///< Which labels count. A row without any is padding.
  at::Tensor has_tc;
  at::Tensor tc;  ///< Standardized, as are the Magpie features.
  at::Tensor magpie;
  at::Tensor composition;
  at::Tensor saturated;  ///< Of the log-variances. It is only counted.
};

struct VaeWeights {
  double formula = 0;
  double tc = 0;
  double magpie = 0;
  double stoichiometry = 0;
  double free_bits = 0;  ///< No unit's KL divergence counts as less.
  at::Tensor kl;
  // The whole step's, as int64. They divide the loss.
  at::Tensor rows;
  at::Tensor rows_with_tc;
};

struct VaeLoss {
  at::Tensor loss;
  /// Over the rows: each term before its weight, and the counts of rows and tokens.
  std::vector<std::pair<std::string, at::Tensor>> sums;
};

VaeLoss vae_loss(const VaePredictions& predictions, const VaeTargets& targets, const VaeWeights& weights,
                 Backend backend);

/// Two of its terms. That of Tc is for each of the leading dimensions.
at::Tensor formula_loss(const at::Tensor& logits, const VaeTargets& targets);
at::Tensor tc_loss(const at::Tensor& predicted, const VaeTargets& targets);

/// How many rows have every counted label right.
at::Tensor exact_rows(const at::Tensor& predicted, const VaeTargets& targets);

}  // namespace keel::ops
