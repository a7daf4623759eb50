#include "models/vae/config.hpp"

namespace keel::models {

VaeModelConfig VaeModelConfig::read(Config& config) {
  VaeModelConfig m;
  m.decoder = nn::StackConfig::read(config, {.layers = 4, .width = 256},
                                    {.heads = {.heads = 4}, .sparse = {.span = 8, .stride = 4, .window = 32}});
  m.decoder.cross_attention = true;
  m.decoder.shape.dropout = config.number("model.dropout", 0, kBelowOne);
  m.encoder_layers = config.integer("model.encoder_layers", m.encoder_layers, 1, 1024);
  m.latent = config.integer("model.latent", m.latent, 2, 1 << 16);
  m.memory_tokens = config.integer("model.memory_tokens", m.memory_tokens, 1, 1024);
  m.log_variance_limit = config.number("model.log_variance_limit", m.log_variance_limit, {.low = 1, .high = 10});
  m.composition_latent =
      config.integer("model.composition.latent", std::max<int64_t>(m.latent / 8, 1), 1, m.latent - 1);
  m.composition_width = config.integer("model.composition.width", m.decoder.shape.width, 1, 1 << 16);
  m.composition_dropout = config.number("model.composition.dropout", m.composition_dropout, kBelowOne);
  m.max_elements = config.integer("model.max_elements", m.max_elements, 1, 64);
  m.max_digits = config.integer("model.max_digits", m.max_digits, 1, 32);
  m.max_tokens = config.integer("model.max_tokens", m.max_tokens, 2, 1024);
  m.tc_predictor = PredictorConfig::read(config, "model.tc_predictor.", 0);
  m.tc_predictor.is_of_tc = true;
  const Config::Entry* ensemble = config.given("model.tc_ensemble.members");
  if (ensemble != nullptr && ensemble->source == Config::Entry::Source::fallback) {
    m.tc_ensemble = NetworksConfig::read(config, "model.tc_ensemble.", {});
    m.tc_predictor.networks.members = 0;
  }
  return m;
}

}  // namespace keel::models
