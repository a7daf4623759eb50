#pragma once

#include "keel/tasks/formula_vae/config.hpp"

namespace keel::tasks::vae {

/// MLPs side by side, each of which learns on its own to give a histogram of Tc. The bins are even in the square root
/// of Tc, so that they tell 1 K from 2 K and still reach the cuprates.
class TcEnsemble {
 public:
  TcEnsemble(nn::Weights& weights, const EnsembleConfig& config, int64_t inputs);

  /// Lays the bins over the training rows' Tc.
  void fit(const at::Tensor& tc) const;

  /// [rows]: the members' mean cross-entropy against a narrow Gaussian at `tc`.
  [[nodiscard]] at::Tensor loss(const at::Tensor& features, const at::Tensor& tc, const nn::Pass& pass) const;

  /// [rows, 3], in kelvin: the median of the mean histogram, and its 5% and 95% quantiles.
  [[nodiscard]] at::Tensor quantiles(const at::Tensor& features, const nn::Pass& pass) const;

 private:
  /// fp32 [members, rows, bins]
  [[nodiscard]] at::Tensor logits(const at::Tensor& features, const nn::Pass& pass) const;

  struct Layer {
    std::string name;
    at::Tensor weight;  ///< [members, inputs, outputs]
    at::Tensor bias;
  };

  EnsembleConfig config_;
  at::Tensor edges_;
  std::vector<Layer> layers_;
};

}  // namespace keel::tasks::vae
