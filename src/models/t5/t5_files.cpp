#include "models/t5/t5_files.hpp"

namespace keel::models {

Strings t5_settings(const HfJson& json) {
  json.require_implemented({{"feed_forward_proj", Json::array({"relu", "gated-gelu"})},
                            {"decoder_start_token_id", T5Config::kStartToken},
                            {"eos_token_id", T5Config::kEndToken},
                            {"architectures", Json::array({Json::array({"T5ForConditionalGeneration"}),
                                                           Json::array({"T5WithLMHeadModel"})})}});
  // Version 5 of transformers calls every T5 tied, and has another key for what that used to mean.
  const bool is_tied = json.flag("scale_decoder_outputs", json.flag("tie_word_embeddings", true));
  return {"model.family=t5",
          concat("model.layers=", json.size("num_layers")),
          concat("model.decoder_layers=", json.size("num_decoder_layers", json.size("num_layers"))),
          concat("model.width=", json.size("d_model")),
          concat("model.heads=", json.size("num_heads")),
          concat("model.head_size=", json.size("d_kv")),
          concat("model.feed_forward=", json.size("d_ff")),
          concat("model.activation=", json.at("feed_forward_proj", "relu") == "relu" ? "relu" : "geglu"),
          concat("model.norm_epsilon=", json.number("layer_norm_epsilon", 1e-6)),
          concat("model.vocabulary=", json.size("vocab_size")),
          concat("model.buckets=", json.size("relative_attention_num_buckets", 32)),
          concat("model.max_distance=", json.size("relative_attention_max_distance", 128)),
          concat("model.tie_embeddings=", std::boolalpha, is_tied)};
}

Json hf_config(const T5Config& model) {
  return {{"architectures", Json::array({"T5ForConditionalGeneration"})},
          {"model_type", "t5"},
          {"is_encoder_decoder", true},
          {"num_layers", model.shape.layers},
          {"num_decoder_layers", model.decoder_layers},
          {"d_model", model.shape.width},
          {"num_heads", model.heads.heads},
          {"d_kv", model.heads.key_size},
          {"d_ff", model.shape.hidden},
          {"feed_forward_proj", is_gated(model.shape.style.activation) ? "gated-gelu" : "relu"},
          {"layer_norm_epsilon", model.shape.norm_epsilon},
          {"vocab_size", model.vocabulary},
          {"relative_attention_num_buckets", model.buckets},
          {"relative_attention_max_distance", model.max_distance},
          {"tie_word_embeddings", model.tie_embeddings},
          {"decoder_start_token_id", T5Config::kStartToken}};
}

HfForm hf_form(const T5Config& model) {
  std::vector<Stacked> layout{{"embedding", {{"shared.weight", model.vocabulary}}}};
  if (!model.tie_embeddings) layout.push_back({"head.weight", {{"lm_head.weight", model.vocabulary}}});
  const int64_t width = model.shape.width;
  const int64_t inner = model.heads.heads * model.heads.key_size;
  for (const std::string stack : {"encoder", "decoder"}) {
    const bool is_decoder = stack == "decoder";
    layout.push_back({stack + ".distances",
                      {{stack + ".block.0.layer.0.SelfAttention.relative_attention_bias.weight", model.buckets}}});
    layout.push_back({stack + ".norm.weight", {{stack + ".final_layer_norm.weight", width}}});
    for (int64_t block = 0; block < (is_decoder ? model.decoder_layers : model.shape.layers); ++block) {
      int layer = 0;
      const auto add = [&](const char* own, const char* module, const Strings& maps, int64_t rows) {
        Stacked& stacked = layout.emplace_back(Stacked{concat(stack, ".blocks.", block, ".", own, ".weight")});
        for (const std::string& map : maps)
          stacked.parts.push_back(
              {concat(stack, ".block.", block, ".layer.", layer, ".", module, map, ".weight"), rows});
      };
      add("attention_norm", "", {"layer_norm"}, width);
      add("attention.qkv", "SelfAttention.", {"q", "k", "v"}, inner);
      add("attention.out", "SelfAttention.", {"o"}, width);
      if (is_decoder) {
        ++layer;
        add("cross_norm", "", {"layer_norm"}, width);
        add("cross.query", "EncDecAttention.", {"q"}, inner);
        add("cross.key_value", "EncDecAttention.", {"k", "v"}, inner);
        add("cross.out", "EncDecAttention.", {"o"}, width);
      }
      ++layer;
      add("feed_forward_norm", "", {"layer_norm"}, width);
      add("feed_forward.up", "DenseReluDense.",
          is_gated(model.shape.style.activation) ? Strings{"wi_0", "wi_1"} : Strings{"wi"}, model.shape.hidden);
      add("feed_forward.down", "DenseReluDense.", {"wo"}, width);
    }
  }
  return {layout, model.lora, model.heads};
}

StoredWeights open_t5_weights(const fs::path& folder) {
  return {folder, [](const std::string& name) {
            return name.ends_with("EncDecAttention.relative_attention_bias.weight") ? "" : name;
          }};
}

nn::LazyTensors t5_weights(StoredWeights stored, const T5Config& model, const nn::Parameters& parameters) {
  for (const char* copy : {"encoder.embed_tokens.weight", "decoder.embed_tokens.weight"})
    stored.tie("shared.weight", copy);
  if (model.tie_embeddings) stored.tie("shared.weight", "lm_head.weight");
  const nn::TensorMap own = parameters.state_dict();
  nn::LazyTensors weights;
  for (const Stacked& stacked : hf_form(model).layout) {
    // Version 5 of transformers ties the head of a new model even where it does not scale its input.
    const bool is_shared = stacked.name == "head.weight" && !stored.has("lm_head.weight");
    weights[stacked.name] =
        is_shared ? weights.at("embedding") : stored.take(stacked, own.at(stacked.name).sizes().vec());
  }
  stored.require_all_taken();
  return weights;
}

}  // namespace keel::models
