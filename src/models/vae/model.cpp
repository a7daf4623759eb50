#include "models/vae/model.hpp"

#include <ATen/ATen.h>

#include <numbers>

#include "chem/magpie.hpp"
#include "chem/vocabulary.hpp"
#include "ops/autocast.hpp"
#include "ops/linear.hpp"

namespace keel::models {
namespace {

constexpr int64_t kFrequencies = 8;
constexpr int64_t kPaddedVocabulary = (chem::kVocabularySize + 7) / 8 * 8;  // Tensor cores want multiples of 8.
constexpr int64_t kEnsembleFeatures = chem::kMagpieCount + chem::kElementCount;
constexpr nn::Init kEmbeddingInit{.std = 0.5};

nn::StackConfig encoder_stack(const VaeModelConfig& config) {
  nn::StackConfig stack{config.decoder.shape,
                        {{{.heads = config.decoder.block(0).attention.heads, .is_causal = false}}}};
  stack.shape.layers = config.encoder_layers;
  return stack;
}

int64_t width_of(const VaeModelConfig& config) { return config.decoder.shape.width; }

/// On a logarithmic scale, since a dopant of one percent can change Tc as much as the host does.
at::Tensor log_shares(const at::Tensor& shares) { return (shares * 200).log1p(); }

}  // namespace

// Slot 0 is always present. It keeps an empty row from being a softmax over nothing.
FormulaEncoder::FormulaEncoder(nn::Parameters& parameters, const VaeModelConfig& config)
    : config_(config),
      elements_(parameters.add("encoder.elements", {chem::kElementCount + 1, width_of(config)}, kEmbeddingInit,
                               nn::Kind::embedding)),
      slots_(parameters.add("encoder.slots", {config.max_elements + 1, width_of(config)}, kEmbeddingInit,
                            nn::Kind::embedding)),
      amounts_(parameters, "encoder.amounts", config.max_digits * kDigitSymbols + 2 * kFrequencies, width_of(config),
               {.gain = 2}),
      body_(parameters, "encoder.blocks", "encoder.norm", encoder_stack(config)),
      mean_(parameters, "encoder.mean", (config.max_elements + 1) * width_of(config),
            config.latent - config.composition_latent, {.bias = true}),
      composition_(parameters, "encoder.composition",
                   {chem::kMagpieCount + chem::kElementCount, config.composition_width, config.composition_width,
                    config.composition_width, config.composition_latent}),
      log_variance_(parameters, "encoder.log_variance", (config.max_elements + 1) * width_of(config), config.latent,
                    {.gain = 0.1, .bias = true, .bias_init = {.mean = -4}}),
      symbols_(at::arange(kDigitSymbols, elements_.options().dtype(at::kLong))),
      frequencies_(at::arange(kFrequencies, elements_.options()).exp2() * (std::numbers::pi / 2)) {}

Posterior FormulaEncoder::operator()(const nn::Batch& batch, const at::Tensor& standardized_magpie,
                                     const nn::Pass& pass) const {
  const at::Tensor& elements = batch.at("elements");
  const int64_t rows = elements.size(0);
  at::Tensor digits = elements_.new_empty({rows, elements.size(1), config_.max_digits, kDigitSymbols});
  at::eq_out(digits, batch.at("digits").unsqueeze(3), symbols_);
  const at::Tensor angles = batch.at("fractions").unsqueeze(2) * frequencies_;
  const at::Tensor terms = ops::small_embedding(elements_, elements, pass.backend) +
                           amounts_(at::cat({digits.flatten(2), angles.sin(), angles.cos()}, 2), pass);

  const at::Tensor present = at::constant_pad_nd(elements, {1, 0}, 1) > 0;
  const at::Tensor slots =
      pass.observe("encoder.embedding", (at::constant_pad_nd(terms, {0, 0, 1, 0}) + slots_).flatten(0, 1));
  const at::Tensor states = body_(slots, {{.key_mask = present}}, pass);
  const at::Tensor all = (states * present.view({-1, 1}).to(states.dtype())).view({rows, -1});
  const at::Tensor of_composition = composition_units(batch, standardized_magpie, pass);
  return ops::bounded_posterior(at::cat({mean_(all, pass), of_composition}, 1), log_variance_(all, pass),
                                config_.log_variance_limit, batch.contains("noise") ? batch.at("noise") : at::Tensor(),
                                pass.backend);
}

at::Tensor FormulaEncoder::composition_units(const nn::Batch& batch, const at::Tensor& standardized_magpie,
                                             const nn::Pass& pass) const {
  return composition_(at::cat({standardized_magpie, log_shares(batch.at("composition"))}, 1), pass,
                      config_.composition_dropout);
}

FormulaDecoder::FormulaDecoder(nn::Parameters& parameters, const VaeModelConfig& config)
    : config_(config),
      memory_(parameters, "decoder.memory", config.latent, config.memory_tokens * width_of(config),
              {.bias = true, .bias_init = kEmbeddingInit}),
      tokens_(parameters.add("decoder.tokens", {chem::kVocabularySize, width_of(config)}, kEmbeddingInit,
                             nn::Kind::embedding)),
      positions_(parameters.add("decoder.positions", {config.length(), width_of(config)}, kEmbeddingInit,
                                nn::Kind::embedding)),
      body_(parameters, "decoder.blocks", "decoder.norm", config.decoder),
      head_(parameters, "decoder.head", width_of(config), kPaddedVocabulary, {.gain = 0.5}) {}

nn::Memory FormulaDecoder::project_memory(const at::Tensor& latent, const nn::Pass& pass) const {
  return body_.project_memory(memory_(latent, pass).unflatten(1, {config_.memory_tokens, -1}), pass);
}

at::Tensor FormulaDecoder::predict(const at::Tensor& states, const nn::Pass& pass) const {
  return head_(states, pass).slice(1, 0, chem::kVocabularySize);
}

at::Tensor FormulaDecoder::logits(const at::Tensor& inputs, const at::Tensor& positions, const nn::Memory& memory,
                                  const nn::Pass& pass) const {
  const at::Tensor x = pass.observe("decoder.embedding", (ops::small_embedding(tokens_, inputs, pass.backend) +
                                                          ops::small_embedding(positions_, positions, pass.backend))
                                                             .flatten(0, 1));
  const ops::Documents documents = ops::Documents::plain(inputs.size(0), inputs.size(1), inputs.device());
  return predict(body_(x, documents, &memory, pass), pass).unflatten(0, inputs.sizes());
}

at::Tensor FormulaDecoder::extend(const at::Tensor& tokens, int64_t position, nn::KvCache& cache,
                                  const nn::Memory& memory, const nn::Pass& pass) const {
  const at::Tensor x = pass.observe("decoder.embedding", at::embedding(tokens_, tokens) + positions_[position]);
  return predict(body_.extend(x, 1, cache, &memory, pass), pass);
}

at::Tensor FormulaDecoder::greedy_decode(const at::Tensor& latent, const nn::Pass& pass) const {
  const at::Tensor starts =
      at::full({latent.size(0), config_.length() + 1}, chem::kBos, latent.options().dtype(at::kLong));
  return roll_out(starts, at::ones_like(starts, at::kBool), project_memory(latent, pass), pass).slice(1, 1);
}

VaeModel::VaeModel(nn::Parameters& parameters, const VaeModelConfig& config)
    : composition_latent(config.composition_latent),
      tc_scaling(parameters, "scaling.tc", {}),
      magpie_scaling(parameters, "scaling.magpie", {chem::kMagpieCount}),
      encoder(parameters, config),
      decoder(parameters, config),
      tc_head(parameters, "heads.tc", {config.composition_latent, width_of(config), 1}),
      magpie_head(parameters, "heads.magpie", {config.latent, width_of(config), chem::kMagpieCount}),
      stoichiometry_head(parameters, "heads.stoichiometry", {config.latent, width_of(config), chem::kElementCount}) {
  if (config.tc_ensemble.members > 0)
    tc_ensemble.emplace(parameters, "tc_ensemble", config.tc_ensemble, kEnsembleFeatures, 1);
  if (config.tc_predictor.networks.members > 0)
    tc_predictor.emplace(parameters, "tc_predictor", config.tc_predictor, 1, 0);
}

// The features of an element that training never saw can lie hundreds of deviations out; asinh compresses them.
at::Tensor VaeModel::scaled_magpie(const nn::Batch& batch) const {
  return magpie_scaling.standardized(batch.at("magpie")).asinh();
}

Posterior VaeModel::encode(const nn::Batch& batch, const nn::Pass& pass) const {
  return encoder(batch, scaled_magpie(batch), pass);
}

at::Tensor VaeModel::composition_units(const nn::Batch& batch, const nn::Pass& pass) const {
  return ops::upcast(encoder.composition_units(batch, scaled_magpie(batch), pass));
}

at::Tensor VaeModel::ensemble_features(const nn::Batch& batch) const {
  return at::cat({scaled_magpie(batch), log_shares(batch.at("composition"))}, 1);
}

at::Tensor VaeModel::tc_with_uncertainty(const nn::Batch& batch, const nn::Pass& pass) const {
  if (tc_predictor) return tc_predictor->estimate(batch, pass).squeeze(1);
  constexpr double kUsualUncertainty = 0.2;  // In deviations of Tc.
  constexpr double kLeastTc = 0.02;
  const ops::Autocast exact = ops::Autocast::off(tc_scaling.mean.device());
  const at::Tensor members =
      tc_scaling.restored(tc_ensemble ? (*tc_ensemble)(ensemble_features(batch), pass).squeeze(2)
                                      : predict_tc(composition_units(batch, pass), pass).unsqueeze(0));
  const at::Tensor tc = members.mean(0).clamp_min(0);
  // Members that agree can still be wrong together. That error grows with Tc, and levels off at about one deviation.
  const at::Tensor& deviation = tc_scaling.deviation;
  const at::Tensor shared = kUsualUncertainty * deviation * (tc / deviation + kLeastTc).tanh();
  return plain_estimate(tc, members.std(0, /*unbiased=*/false) + shared);
}

at::Tensor VaeModel::predict_tc(const at::Tensor& latent, const nn::Pass& pass) const {
  const ops::Autocast exact = ops::Autocast::off(latent.device());
  return tc_head(latent.slice(1, -composition_latent).contiguous(), pass).squeeze(1);
}

}  // namespace keel::models
