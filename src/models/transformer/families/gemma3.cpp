#include <cmath>

#include "models/transformer/families/llama_like.hpp"

// Gemma 3's language model. It has norms before and after each branch, and most layers have a window and a RoPE of
// their own. The larger sizes come with a vision model, which is left out.
namespace keel::models {
namespace {

Json read_gemma3(const HfJson& given) {
  const HfJson file = given.with_defaults({{"vocab_size", 262'208},
                                           {"hidden_size", 2304},
                                           {"intermediate_size", 9216},
                                           {"num_hidden_layers", 26},
                                           {"num_attention_heads", 8},
                                           {"num_key_value_heads", 4},
                                           {"head_dim", 256},
                                           {"max_position_embeddings", 131'072},
                                           {"rope_theta", 1e6},
                                           {"sliding_window", 4096},
                                           {"tie_word_embeddings", true}});
  Json keys = llama_like::read_config(file,
                                      {{"hidden_activation", "gelu_pytorch_tanh"},
                                       {"attention_bias", false},
                                       {"attn_logit_softcapping", nullptr},
                                       {"final_logit_softcapping", nullptr},
                                       {"use_bidirectional_attention", false},
                                       {"rope_parameters/sliding_attention/rope_type", "default"}},
                                      "rope_parameters/full_attention");
  const int64_t period = file.size("sliding_window_pattern", 6);
  keys.update(llama_like::read_windows(file, [&](int64_t layer) { return (layer + 1) % period != 0; }));
  keys["window_rope_base"] =
      file.number("rope_parameters/sliding_attention/rope_theta", file.number("rope_local_base_freq", 10'000));
  if (const double scalar = file.number("query_pre_attn_scalar", 256); keys["head_size"] != scalar)
    keys["attention_scale"] = 1 / std::sqrt(scalar);
  return keys;
}

Json write_gemma3(const CausalLmConfig& model, int64_t table_rows) {
  const auto& [attention, window_rope] = model.decoder.specs.back();
  require(model.decoder.layers_with(nn::AttentionKind::window) == 0 ||
              window_rope.scaling.type == ops::RopeScaling::Type::none,
          "Gemma 3 does not scale RoPE in layers with a window, and this model does");
  const double scalar =
      attention.scale > 0 ? std::pow(attention.scale, -2) : static_cast<double>(attention.heads.key_size);
  require(std::abs(scalar / std::round(scalar) - 1) < 1e-9,
          "Gemma 3 divides its attention logits by the root of a whole number, and model.attention_scale does not");
  Json config = llama_like::write_config(model, table_rows);
  config.update(llama_like::write_windows(model));
  config.update({{"hidden_activation", "gelu_pytorch_tanh"},
                 {"rope_local_base_freq", window_rope.base},
                 {"query_pre_attn_scalar", std::llround(scalar)}});
  return config;
}

std::vector<Stacked> gemma3_tensor_names(const CausalLmConfig& model, int64_t table_rows) {
  std::vector<Stacked> layout = llama_like::tensor_names(model, table_rows);
  for (Stacked& stacked : layout) stacked.offset = stacked.name.ends_with("norm.weight") ? 1 : 0;
  return layout;
}

std::string gemma3_usual_name(const std::string& stored) {
  if (stored.find("vision_tower.") != std::string::npos || stored.find("multi_modal_projector.") != std::string::npos)
    return "";
  const std::string_view wrapper = "language_model.";
  const size_t place = stored.find(wrapper);
  return place == std::string::npos ? stored : std::string(stored).erase(place, wrapper.size());
}

}  // namespace

const Family& gemma3_family() {
  static const Family family{.name = "gemma3",
                             .architectures = {{"Gemma3ForCausalLM", "gemma3_text"},
                                               {"Gemma3ForConditionalGeneration", "gemma3", "model.language_model."}},
                             .style = {.activation = nn::Activation::geglu, .qk_norm = true, .post_norms = true},
                             .scales_embedding = true,
                             .read_config = read_gemma3,
                             .write_config = write_gemma3,
                             .tensor_names = gemma3_tensor_names,
                             .usual_name = gemma3_usual_name};
  return family;
}

}  // namespace keel::models
