#include <ATen/ATen.h>

#include "core/log.hpp"
#include "models/transformer/gguf/gguf.hpp"
#include "models/transformer/hf_export.hpp"

namespace keel::models::gguf {
namespace {

constexpr int64_t kLayersOfGemma27B = 62;

std::string architecture_of(const CausalLmConfig& model) {
  return model.family == &mistral_family() ? "llama" : model.family->name;
}

Json rope_keys(const CausalLmConfig& model) {
  using enum ops::RopeScaling::Type;
  const auto& [attention, rope] = model.decoder.specs.front();
  const ops::RopeScaling& scaling = rope.scaling;
  if (rope.base == 0) return Json::object();
  require(scaling.type != llama3 || architecture_of(model) == "llama",
          "llama.cpp takes model.rope_scaling.type=llama3 only in a Llama");
  require(scaling.type != yarn || (scaling.slow_turns == 1 && scaling.fast_turns == 32 &&
                                   std::abs(scaling.attention_factor - 1 - 0.1 * std::log(scaling.factor)) < 1e-6),
          "llama.cpp takes YaRN only with the usual turns and attention factor");
  Json keys = {{"rope.freq_base", rope.base}, {"rope.dimension_count", attention.heads.key_size}};
  if (scaling.type == linear || scaling.type == yarn)
    keys.update(
        {{"rope.scaling.type", scaling.type == yarn ? "yarn" : "linear"}, {"rope.scaling.factor", scaling.factor}});
  if (scaling.type == yarn) keys["rope.scaling.original_context_length"] = scaling.original_length;
  return keys;
}

Json window_keys(const CausalLmConfig& model) {
  const nn::StackConfig& decoder = model.decoder;
  const int64_t window = decoder.specs.back().attention.sparse.window;
  const int64_t windowed = decoder.layers_with(nn::AttentionKind::window);
  if (windowed == 0 || (model.family != &gemma3_family() && window >= model.max_length)) return Json::object();
  if (model.family != &gemma3_family()) {
    log::info("llama.cpp has no window in this family, so the file's context is that of the window, ", window,
              " tokens");
    return {{"context_length", window}};
  }
  const auto has_window = [&](int64_t layer) {
    return decoder.block(layer).attention.kind == nn::AttentionKind::window;
  };
  int64_t period = 1;
  while (period <= decoder.shape.layers && has_window(period - 1)) ++period;
  for (int64_t layer = 0; layer < decoder.shape.layers; ++layer) {
    require(has_window(layer) == ((layer + 1) % period != 0),
            "llama.cpp takes a Gemma 3 whose layers without a window come at even steps");
  }
  return {{"attention.sliding_window", window},
          {"attention.sliding_window_pattern", period},
          {"rope.freq_base_swa", decoder.specs.back().rope.base}};
}

/// A Llama there turns neighbouring values of a head together, where keel pairs its two halves.
nn::LazyTensor with_neighbours_paired(nn::LazyTensor matrix, int64_t heads) {
  matrix.read = [heads, read = matrix.read] {
    return read().unflatten(0, {heads, 2, -1}).transpose(1, 2).flatten(0, 2);
  };
  return matrix;
}

/// llama.cpp derives the scale of Gemma's attention from the model's size, so the queries' norm makes up the rest.
nn::LazyTensor with_attention_scale(nn::LazyTensor norm, const CausalLmConfig& model) {
  const nn::AttentionConfig& attention = model.decoder.specs.front().attention;
  const nn::BlockShape& shape = model.decoder.shape;
  const int64_t divisor =
      shape.layers == kLayersOfGemma27B ? shape.width / attention.heads.heads : attention.heads.key_size;
  const double scale = attention.scale > 0 ? attention.scale : 1 / std::sqrt(attention.heads.key_size);
  norm.read = [factor = scale * std::sqrt(divisor), read = norm.read] { return read().to(at::kFloat) * factor; };
  return norm;
}

/// The names of a module's parts.
Strings names_of(const std::string& module, const nn::BlockStyle& style) {
  static const std::map<std::string, Strings> kNames{{"attention_norm", {"attn_norm"}},
                                                     {"attention.qkv", {"attn_q", "attn_k", "attn_v"}},
                                                     {"attention.query_norm", {"attn_q_norm"}},
                                                     {"attention.key_norm", {"attn_k_norm"}},
                                                     {"attention.out", {"attn_output"}},
                                                     {"attention_post_norm", {"post_attention_norm"}},
                                                     {"feed_forward_norm", {"ffn_norm"}},
                                                     {"feed_forward.up", {"ffn_gate", "ffn_up"}},
                                                     {"feed_forward.down", {"ffn_down"}},
                                                     {"feed_forward_post_norm", {"post_ffw_norm"}},
                                                     {"embedding", {"token_embd"}},
                                                     {"position_embedding", {"position_embd"}},
                                                     {"decoder.norm", {"output_norm"}},
                                                     {"head", {"output"}}};
  constexpr std::string_view kBlocks = "decoder.blocks.";
  if (!module.starts_with(kBlocks)) return kNames.at(module);
  const size_t own = module.find('.', kBlocks.size()) + 1;
  Strings names = kNames.at(module.substr(own));
  if (module.ends_with("qkv") && style.fused_qkv) names = {"attn_qkv"};
  if (module.ends_with("up") && !is_gated(style.activation)) names = {"ffn_up"};
  for (std::string& name : names) name.insert(0, "blk." + module.substr(kBlocks.size(), own - kBlocks.size()));
  return names;
}

}  // namespace

Json model_keys(const CausalLmConfig& model, int64_t tokens) {
  const nn::BlockShape& shape = model.decoder.shape;
  const ops::HeadShape& heads = model.decoder.specs.front().attention.heads;
  const bool is_rms = shape.style.norm == nn::NormKind::rms;
  Json own = {{"context_length", model.max_length},
              {"vocab_size", tokens},
              {"block_count", shape.layers},
              {"embedding_length", shape.width},
              {"feed_forward_length", shape.hidden},
              {"attention.head_count", heads.heads},
              {"attention.head_count_kv", heads.kv_heads},
              {"attention.key_length", heads.key_size},
              {"attention.value_length", heads.value_size},
              {is_rms ? "attention.layer_norm_rms_epsilon" : "attention.layer_norm_epsilon", shape.norm_epsilon}};
  if (model.positions > 0) own["context_length"] = model.positions;
  own.update(rope_keys(model));
  own.update(window_keys(model));
  Json keys = {{"general.architecture", architecture_of(model)}};
  for (const auto& item : own.items()) keys[concat(architecture_of(model), ".", item.key())] = item.value();
  return keys;
}

nn::LazyTensors tensors(const nn::LazyTensors& weights, const CausalLmConfig& model, int64_t tokens) {
  const nn::LazyTensors whole = merged(weights, hf_form(model, 0));
  const auto& [attention, rope] = model.decoder.specs.front();
  const int64_t head_size = attention.heads.key_size;
  nn::LazyTensors found;
  for (const Stacked& stacked : hf_layout(model, tokens)) {
    const Strings names = names_of(module_of(stacked.name), model.decoder.shape.style);
    int64_t first = 0;
    for (size_t i = 0; i < names.size(); first += stacked.parts[i++].rows) {
      nn::LazyTensor tensor = whole.at(stacked.name).rows(first, stacked.parts[i].rows);
      if (architecture_of(model) == "llama" && (names[i].ends_with("attn_q") || names[i].ends_with("attn_k")))
        tensor = with_neighbours_paired(tensor, stacked.parts[i].rows / head_size);
      if (model.family == &gemma3_family() && names[i].ends_with("q_norm"))
        tensor = with_attention_scale(tensor, model);
      found[names[i] + (stacked.name.ends_with(".bias") ? ".bias" : ".weight")] = tensor;
    }
  }
  if (rope.scaling.type == ops::RopeScaling::Type::llama3)
    found["rope_freqs.weight"] =
        nn::LazyTensor::of(ops::Rope{rope.base}.frequencies(head_size) / rope.frequencies(head_size));
  return found;
}

}  // namespace keel::models::gguf
