#pragma once

#include "chem/grammar.hpp"
#include "models/vae/model.hpp"
#include "ops/sampling.hpp"
#include "tasks/formula_vae/examples.hpp"

namespace keel::tasks::vae {

using Formulas = std::vector<chem::Formula>;

struct Reconstruction {
  std::string text;  ///< Decoded greedily, and without constraints.
  double loss = 0;   ///< The cross-entropy of the true tokens.
};

struct Decoding {
  chem::FormulaRules rules;
  ops::SamplingOptions sampling;
  bool cached = true;
};

/// A trained model, applied to any number of formulas, a batch at a time. Tensors come and go on the host, in fp32.
class Inference {
 public:
  Inference(const models::VaeModel& model, const VaeModelConfig& config, const Runtime& runtime)
      : model_(model), config_(config), runtime_(runtime) {}

  /// [formulas, composition_latent]: the last units of the latent. The model's limits on a formula do not apply.
  [[nodiscard]] at::Tensor composition_units(const Formulas& formulas) const;

  /// [formulas, latent]: the posterior's means.
  [[nodiscard]] at::Tensor latents(const Formulas& formulas) const;
  [[nodiscard]] std::vector<Reconstruction> reconstruct(const Formulas& formulas) const;

  /// A well-formed formula for each latent.
  [[nodiscard]] Formulas decode(const at::Tensor& latents, const Decoding& decoding, Random& random) const;

 private:
  template <typename Work>
  void in_batches(int64_t rows, const Work& work) const;
  [[nodiscard]] nn::Batch token_batch(const Formulas& formulas, int64_t first, int64_t count) const;

  const models::VaeModel& model_;
  const VaeModelConfig& config_;
  const Runtime& runtime_;
};

}  // namespace keel::tasks::vae
