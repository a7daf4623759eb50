#include "models/transformer/hf_keel_export.hpp"

#include <ATen/ATen.h>

#include "core/log.hpp"
#include "models/transformer/hf_export.hpp"

namespace keel::models {
namespace {

template <typename Enum>
const char* enum_name(Enum value, const std::vector<const char*>& names) {
  return names.at(static_cast<size_t>(value));
}

/// The frequencies are written out, so that every kind of RoPE scaling has one implementation.
Json spec_config(const nn::BlockSpec& spec) {
  std::vector<double> frequencies;
  if (spec.rope.base > 0) {
    const at::Tensor all = spec.rope.frequencies(spec.attention.heads.key_size);
    frequencies.assign(all.const_data_ptr<double>(), all.const_data_ptr<double>() + all.numel());
  }
  return {{"attention", enum_name(spec.attention.kind, {"full", "window", "nsa"})},
          {"rope_frequencies", frequencies},
          {"rope_factor", spec.rope.scaling.attention_factor}};
}

}  // namespace

bool needs_keel_architecture(const CausalLmConfig& model) {
  if (model.decoder.layers_with(nn::AttentionKind::nsa) > 0) return true;
  if (model.decoder.layers_with(nn::AttentionKind::window) == 0) return false;
  try {
    std::ignore = hf_config(model, 0);
    return false;
  } catch (const InputError& obstacle) {
    log::info("transformers will need the keel package for this model, since ", obstacle.what());
    return true;
  }
}

Json keel_architecture_config(const CausalLmConfig& model, int64_t table_rows) {
  const nn::BlockShape& shape = model.decoder.shape;
  const nn::AttentionConfig& attention = model.decoder.specs.front().attention;
  const ops::SparseShape& sparse = attention.sparse;
  Json specs = Json::array();
  for (const nn::BlockSpec& spec : model.decoder.specs) specs.push_back(spec_config(spec));
  Json spec_by_layer = Json::array();
  for (int64_t i = 0; i < shape.layers; ++i) spec_by_layer.push_back(model.decoder.spec_of(i));
  const bool is_forced = attention.gate_override != nn::GateOverride::none;
  return {{"architectures", Json::array({"KeelForCausalLM"})},
          {"model_type", "keel"},
          {"vocab_size", table_rows},
          {"hidden_size", shape.width},
          {"intermediate_size", shape.hidden},
          {"num_hidden_layers", shape.layers},
          {"num_attention_heads", attention.heads.heads},
          {"num_key_value_heads", attention.heads.kv_heads},
          {"head_dim", attention.heads.key_size},
          {"value_dim", attention.heads.value_size},
          {"max_position_embeddings", model.max_length},
          {"learned_positions", model.positions},
          {"tie_word_embeddings", model.tie_embeddings},
          {"scales_embedding", model.family->scales_embedding},
          {"activation", enum_name(shape.style.activation, {"relu", "gelu", "gelu_tanh", "swiglu", "geglu"})},
          {"norm", enum_name(shape.style.norm, {"rms", "layer"})},
          {"norm_epsilon", shape.norm_epsilon},
          {"post_norms", shape.style.post_norms},
          {"qk_norm", shape.style.qk_norm},
          {"qkv_bias", shape.style.qkv_bias},
          {"other_biases", shape.style.other_biases},
          {"attention_scale", attention.scale > 0 ? Json(attention.scale) : Json()},
          {"window", sparse.window},
          {"nsa",
           {{"span", sparse.span},
            {"stride", sparse.stride},
            {"block", sparse.block},
            {"selected", sparse.selected},
            {"choice", enum_name(sparse.choice, {"compressed", "keys", "heads"})},
            {"compression", enum_name(attention.compression, {"mean", "mlp"})},
            {"gate", enum_name(attention.gate_function, {"sigmoid", "softmax"})},
            {"gate_width", attention.gate_width},
            {"force",
             is_forced ? Json(enum_name(attention.gate_override, {"", "uniform", "compressed", "selected", "window"}))
                       : Json()}}},
          {"block_specs", specs},
          {"spec_by_layer", spec_by_layer}};
}

nn::LazyTensors keel_architecture_tensors(const nn::LazyTensors& weights, const CausalLmConfig& model,
                                          int64_t table_rows) {
  nn::LazyTensors tensors;
  for (const auto& [name, stored] : merged(weights, hf_form(model, 0))) {
    const bool is_table = name == "embedding" || name == "head.weight";
    // An embedding is a module there.
    tensors[name.ends_with("embedding") ? name + ".weight" : name] = is_table ? stored.rows(0, table_rows) : stored;
  }
  return tensors;
}

}  // namespace keel::models
