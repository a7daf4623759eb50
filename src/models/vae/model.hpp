#pragma once

#include "guards/gates.hpp"
#include "models/vae/config.hpp"
#include "nn/batch.hpp"
#include "ops/posterior.hpp"

namespace keel::models {

using ops::Posterior;

/// From a formula to the posterior. It is never given Tc. It is sampled if the batch has `noise`.
///
/// A transformer over the terms, one slot each, gives the units that encode the formula's text. An MLP over the element
/// shares and the Magpie features gives the rest. Tc is predicted from those alone: from the text, it is memorized.
class FormulaEncoder {
 public:
  FormulaEncoder(nn::Parameters& parameters, const VaeModelConfig& config);
  Posterior operator()(const nn::Batch& batch, const at::Tensor& standardized_magpie, const nn::Pass& pass) const;
  /// The means of the last units.
  [[nodiscard]] at::Tensor composition_units(const nn::Batch& batch, const at::Tensor& standardized_magpie,
                                             const nn::Pass& pass) const;

 private:
  VaeModelConfig config_;
  at::Tensor elements_;
  at::Tensor slots_;
  nn::Linear amounts_;

  nn::Stack body_;
  nn::Linear mean_;
  nn::Mlp composition_;
  nn::Linear log_variance_;
  at::Tensor symbols_;
  at::Tensor frequencies_;
};

/// Decodes a formula, from nothing but the latent and its own prefix.
class FormulaDecoder {
 public:
  FormulaDecoder(nn::Parameters& parameters, const VaeModelConfig& config);

  [[nodiscard]] nn::Memory project_memory(const at::Tensor& latent, const nn::Pass& pass) const;

  /// [rows, length, vocabulary], of `inputs` and `positions` [rows, length].
  [[nodiscard]] at::Tensor logits(const at::Tensor& inputs, const at::Tensor& positions, const nn::Memory& memory,
                                  const nn::Pass& pass) const;

  /// Goes through the sequence once, with a cache and without gradients. Where `replace` is set, the token is the
  /// greedy choice after the tokens before it; elsewhere it is that of `tokens`. Both are [rows, n], with n up to
  /// length + 1; the first token is never replaced.
  [[nodiscard]] at::Tensor roll_out(const at::Tensor& tokens, const at::Tensor& replace, const nn::Memory& memory,
                                    const nn::Pass& pass) const;

  /// [rows, length], without the start token.
  [[nodiscard]] at::Tensor greedy_decode(const at::Tensor& latent, const nn::Pass& pass) const;

  /// Given the next token's logits [rows, vocabulary], returns the tokens [rows], or nothing to stop.
  using Chooser = std::function<std::optional<at::Tensor>(const at::Tensor& logits)>;
  /// Decodes with the tokens that `choose` picks. Unless `cached`, every prefix is run again.
  void decode(const at::Tensor& latent, const Chooser& choose, bool cached, const nn::Pass& pass) const;

 private:
  [[nodiscard]] at::Tensor predict(const at::Tensor& states, const nn::Pass& pass) const;
  /// The logits [rows, vocabulary] that follow `tokens` [rows], which enter the cache at `position`.
  [[nodiscard]] at::Tensor extend(const at::Tensor& tokens, int64_t position, nn::KvCache& cache,
                                  const nn::Memory& memory, const nn::Pass& pass) const;
  [[nodiscard]] at::Tensor roll_out_by_steps(const at::Tensor& tokens, const at::Tensor& replace,
                                             const nn::Memory& memory, const nn::Pass& pass) const;

  VaeModelConfig config_;
  nn::Linear memory_;
  at::Tensor tokens_;
  at::Tensor positions_;
  nn::Stack body_;
  nn::Linear head_;
};

struct VaeModel {
  VaeModel(nn::Parameters& parameters, const VaeModelConfig& config);

  [[nodiscard]] static guards::Monitors monitors() { return {std::make_shared<guards::GateMonitor>()}; }

  [[nodiscard]] Posterior encode(const nn::Batch& batch, const nn::Pass& pass) const;
  /// Standardized, [rows]. It is computed in fp32: bf16 would round 130 K by a quarter of a kelvin.
  [[nodiscard]] at::Tensor predict_tc(const at::Tensor& latent, const nn::Pass& pass) const;

  // These read a batch's `magpie` and `composition` alone.
  [[nodiscard]] at::Tensor scaled_magpie(const nn::Batch& batch) const;
  [[nodiscard]] at::Tensor composition_units(const nn::Batch& batch, const nn::Pass& pass) const;
  [[nodiscard]] at::Tensor ensemble_features(const nn::Batch& batch) const;
  /// The Tc that users get, in kelvin: [rows, kEstimateFields]. A `tc_predictor` needs its fields in the batch.
  [[nodiscard]] at::Tensor tc_with_uncertainty(const nn::Batch& batch, const nn::Pass& pass) const;

  int64_t composition_latent;
  Standardizer tc_scaling;
  Standardizer magpie_scaling;
  FormulaEncoder encoder;
  FormulaDecoder decoder;
  nn::Mlp tc_head;
  nn::Mlp magpie_head;
  nn::Mlp stoichiometry_head;
  std::optional<Networks> tc_ensemble;
  std::optional<PropertyPredictor> tc_predictor;
};

}  // namespace keel::models
