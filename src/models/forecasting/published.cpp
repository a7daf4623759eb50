#include "models/forecasting/published.hpp"

#include <ATen/ATen.h>

#include "models/import/hf_json.hpp"
#include "models/import/stored_weights.hpp"

namespace keel::forecasting {
namespace {

using models::HfJson;

/// Each replaces a piece of keel's name. With several replacements, keel's tensor is those tensors stacked.
using Renamings = std::vector<std::pair<std::string, Strings>>;

std::string replaced(std::string name, const std::string& piece, const std::string& other) {
  const size_t at = name.find(piece);
  return at == std::string::npos ? name : name.replace(at, piece.size(), other);
}

/// Tensors whose names hold one of `unused` are dropped, and `aliases` give others their usual names.
models::StoredWeights open_weights(const fs::path& folder, const Strings& unused, const Renamings& aliases = {}) {
  return {folder, [&](std::string name) {
            for (const auto& [alias, usual] : aliases) name = replaced(name, alias, usual[0]);
            const auto holds = [&](const std::string& piece) { return name.find(piece) != std::string::npos; };
            return std::ranges::any_of(unused, holds) ? "" : name;
          }};
}

nn::LazyTensor take(models::StoredWeights& stored, const std::string& name, const at::Tensor& value,
                    const Renamings& renamings) {
  models::Stacked stacked{name, {{name, value.size(0)}}};
  for (const auto& [piece, others] : renamings) {
    const std::string whole = stacked.parts[0].name;
    if (stacked.parts.size() > 1 || whole.find(piece) == std::string::npos) continue;
    stacked.parts.clear();
    for (const std::string& other : others)
      stacked.parts.push_back({replaced(whole, piece, other), value.size(0) / std::ssize(others)});
  }
  return stored.take(stacked, value.sizes().vec());
}

Strings sizes_of(const HfJson& json, const std::vector<std::pair<const char*, const char*>>& keys) {
  Strings settings;
  for (const auto& [own, theirs] : keys) settings.push_back(concat("model.", own, "=", json.size(theirs)));
  return settings;
}

/// Toto's rows run over heads fastest, and its RoPE pairs neighbours. keel's heads are contiguous, and it pairs halves.
at::Tensor in_keel_order(const at::Tensor& qkv, int64_t heads) {
  const at::Tensor by_head = qkv.unflatten(0, {3, -1, heads}).transpose(1, 2);
  const at::Tensor turned = by_head.slice(0, 0, 2).unflatten(2, {-1, 2}).transpose(2, 3).flatten(2, 3);
  return at::cat({turned, by_head.slice(0, 2)}).flatten(0, 2);
}

nn::LazyTensors toto_weights(const fs::path& folder, int64_t heads, const nn::Parameters& parameters) {
  const std::string head = "model.output_distribution.";
  const Renamings renamings{
      {"model.embed", {"model.patch_embed.projection"}},
      {"blocks", {"transformer.layers"}},
      {"attention_norm.weight", {"norm1.scale"}},
      {"feed_forward_norm.weight", {"norm2.scale"}},
      {"attention.qkv", {"attention.wQKV"}},
      {"attention.out", {"attention.wO"}},
      {"feed_forward.up", {"mlp.0"}},
      {"feed_forward.down", {"mlp.2"}},
      {"model.head", {head + "df", head + "loc_proj", head + "scale_proj", head + "mixture_weights"}}};
  models::StoredWeights stored =
      open_weights(folder, {"rotary_emb"}, {{"mlp.0.w12", {"mlp.0"}}, {"mlp.0.w3", {"mlp.2"}}});
  nn::LazyTensors weights;
  for (const auto& [name, value] : parameters.state_dict()) {
    nn::LazyTensor& tensor = weights[name] = take(stored, "model." + name, value, renamings);
    if (name.find(".qkv.") != std::string::npos)
      tensor.read = [read = tensor.read, heads] { return in_keel_order(read(), heads); };
  }
  stored.require_all_taken();
  return weights;
}

PublishedModel published_toto(const fs::path& folder, const HfJson& json) {
  const Json scalers = Json::array({"<class 'model.scaler.CausalPatchStdMeanScaler'>"});
  const Json mixture = Json::array({"<class 'model.distribution.MixtureOfStudentTsOutput'>"});
  json.require_implemented({{"stride", Json::array({json.size("patch_size")})},
                            {"scaler_cls", scalers},
                            {"output_distribution_classes", Json::array({mixture})}});
  const int64_t patch = json.size("patch_size");
  const bool never_across = json.at("spacewise_every_n_layers") == -1;
  const Strings settings{
      "model.family=toto",
      "model.scaling=toto",
      concat("model.context=", (4096 + patch - 1) / patch * patch),
      concat("model.across_every=", never_across ? 0 : json.size("spacewise_every_n_layers")),
      concat("model.across_first=", std::boolalpha, json.flag("spacewise_first", true)),
      concat("model.scale_exponent=",
             json.flag("stabilize_with_global", true) ? json.number("scale_factor_exponent", 10) : 0)};
  return {"Toto",
          settings + sizes_of(json, {{"patch", "patch_size"},
                                     {"width", "embed_dim"},
                                     {"layers", "num_layers"},
                                     {"heads", "num_heads"},
                                     {"feed_forward", "mlp_hidden_dim"},
                                     {"components", "output_distribution_kwargs/k_components"}}),
          [folder, heads = json.size("num_heads")](const nn::Parameters& parameters) {
            return toto_weights(folder, heads, parameters);
          }};
}

nn::LazyTensors kronos_weights(const fs::path& folder, const fs::path& tokenizer_folder,
                               const nn::Parameters& parameters) {
  Renamings renamings{{"tokenizer.", {""}},
                      {"to_bits", {"quant_embed"}},
                      {"from_bits", {"post_quant_embed"}},
                      {"coarse_embedding", {"embedding.emb_s1"}},
                      {"fine_embedding", {"embedding.emb_s2"}},
                      {"fusion", {"embedding.fusion_proj"}},
                      {"blocks", {"transformer"}},
                      {"coarse_head", {"head.proj_s1"}},
                      {"fine_head", {"head.proj_s2"}},
                      {"fine_norm", {"dep_layer.norm"}},
                      {"fine_attention.query", {"dep_layer.cross_attn.q_proj"}},
                      {"fine_attention.key_value", {"dep_layer.cross_attn.k_proj", "dep_layer.cross_attn.v_proj"}},
                      {"fine_attention.out", {"dep_layer.cross_attn.out_proj"}},
                      {"attention_norm", {"norm1"}},
                      {"feed_forward_norm", {"norm2"}},
                      {"attention.qkv", {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"}},
                      {"attention.out", {"self_attn.out_proj"}},
                      {"feed_forward.up", {"ffn.w1", "ffn.w3"}},
                      {"feed_forward.down", {"ffn.w2"}}};
  for (const std::string unit : {"minute", "hour", "weekday", "day", "month"})
    renamings.push_back({"time." + unit, {concat("time_emb.", unit, "_embed")}});
  models::StoredWeights predictor = open_weights(folder, {"rotary.inv_freq"}, {{"_embed.emb.", {"_embed."}}});
  models::StoredWeights tokenizer =
      open_weights(tokenizer_folder, {"rotary.inv_freq", "post_quant_embed_pre", "tokenizer.bsq."});
  nn::LazyTensors weights;
  for (const auto& [name, value] : parameters.state_dict())
    weights[name] = take(name.starts_with("tokenizer.") ? tokenizer : predictor, name, value, renamings);
  predictor.require_all_taken();
  tokenizer.require_all_taken();
  return weights;
}

PublishedModel published_kronos(const fs::path& folder, const HfJson& json, const fs::path& tokenizer_folder) {
  require(!tokenizer_folder.empty(), folder.string(),
          " is Kronos, which needs its tokenizer's checkpoint too; name that folder with --tokenizer");
  const HfJson tokenizer(tokenizer_folder / "config.json");
  require(tokenizer.has("n_enc_layers"), tokenizer.name(), " is not that of a Kronos tokenizer");
  tokenizer.require_implemented({{"d_in", Json::array({6})}});
  for (const char* bits : {"s1_bits", "s2_bits"}) {
    require(json.size(bits) == tokenizer.size(bits), bits, " is ", json.size(bits), " in ", json.name(), " and ",
            tokenizer.size(bits), " in ", tokenizer.name(), ", so the two do not belong together");
  }
  // The config does not hold the context. Kronos-mini's is the longer.
  const bool is_mini = json.size("n_layers") == 4 && json.size("d_model") == 256;
  const Strings settings{"model.family=kronos", concat("model.context=", is_mini ? 2048 : 512),
                         concat("model.tokenizer.encoder_layers=", tokenizer.size("n_enc_layers") - 1),
                         concat("model.tokenizer.decoder_layers=", tokenizer.size("n_dec_layers") - 1)};
  return {"Kronos",
          settings +
              sizes_of(json, {{"width", "d_model"},
                              {"layers", "n_layers"},
                              {"heads", "n_heads"},
                              {"feed_forward", "ff_dim"},
                              {"coarse_bits", "s1_bits"},
                              {"fine_bits", "s2_bits"}}) +
              sizes_of(tokenizer, {{"tokenizer.width", "d_model"},
                                   {"tokenizer.heads", "n_heads"},
                                   {"tokenizer.feed_forward", "ff_dim"}}),
          [=](const nn::Parameters& parameters) { return kronos_weights(folder, tokenizer_folder, parameters); }};
}

nn::LazyTensors chronos_weights(const fs::path& folder, const nn::Parameters& parameters) {
  const std::string own = "self_attention.";
  const Renamings renamings{{"separator", {"shared"}},
                            {"embed.", {"input_patch_embedding."}},
                            {"head.", {"output_patch_embedding."}},
                            {".hidden.", {".hidden_layer."}},
                            {".output.", {".output_layer."}},
                            {".residual.", {".residual_layer."}},
                            {"1.feed_forward_norm", {"2.layer_norm"}},
                            {"1.feed_forward.up", {"2.mlp.wi"}},
                            {"1.feed_forward.down", {"2.mlp.wo"}},
                            {"attention_norm", {"layer_norm"}},
                            {"attention.out", {own + "o"}},
                            {"attention.qkv", {own + "q", own + "k", own + "v"}}};
  models::StoredWeights stored = open_weights(folder, {"inv_freq"});
  nn::LazyTensors weights;
  for (const auto& [name, value] : parameters.state_dict()) {
    std::string theirs = name == "norm.weight" ? "encoder.final_layer_norm.weight" : name;
    if (const std::string blocks = "blocks."; name.starts_with(blocks)) {  // Two of keel's are one of theirs.
      const int block = std::stoi(name.substr(blocks.size()));
      theirs = concat("encoder.block.", block / 2, ".layer.", block % 2, name.substr(name.find('.', blocks.size())));
    }
    weights[name] = take(stored, theirs, value, renamings);
  }
  stored.require_all_taken();
  return weights;
}

PublishedModel published_chronos(const fs::path& folder, const HfJson& json) {
  const auto own = [](const char* key) { return concat("chronos_config/", key); };
  require(json.has(own("output_patch_size")), folder.string(),
          " is an earlier Chronos or Chronos-Bolt; keel takes Chronos-2");
  const int64_t patch = json.size(own("input_patch_size"));
  json.require_implemented(
      {{"feed_forward_proj", "relu"}, {own("input_patch_stride"), patch}, {own("output_patch_size"), patch}});
  for (const char* feature : {"use_arcsinh", "use_reg_token"})
    require(json.flag(own(feature), false), json.name(), ": keel takes Chronos-2 only with ", feature);
  const int64_t context = json.size(own("context_length"));
  const Strings settings{
      "model.family=chronos",
      concat("model.patch=", patch),
      concat("model.context=", context),
      concat("model.reach=", json.size(own("max_output_patches"), 1) * patch),
      concat("model.time_scale=", json.size(own("time_encoding_scale"), context)),
      concat("model.quantiles=", json.at(own("quantiles")).dump()),
      concat("model.norm_epsilon=", json.number("layer_norm_epsilon", 1e-6)),
      concat("model.rope_base=", json.number("rope_theta", json.at("rope_parameters/rope_theta", 10'000)))};
  return {"Chronos-2",
          settings + sizes_of(json, {{"width", "d_model"},
                                     {"layers", "num_layers"},
                                     {"heads", "num_heads"},
                                     {"head_size", "d_kv"},
                                     {"feed_forward", "d_ff"}}),
          std::bind_front(chronos_weights, folder)};
}

}  // namespace

std::optional<PublishedModel> PublishedModel::find(const fs::path& folder, const fs::path& tokenizer) {
  if (!fs::is_regular_file(folder / "config.json")) return std::nullopt;
  const HfJson json(folder / "config.json");
  require(!json.has("n_enc_layers") || !json.has("s1_bits"), folder.string(),
          " is the tokenizer of Kronos; import the predictor's folder, and name this one with --tokenizer");
  if (json.has("s1_bits")) return published_kronos(folder, json, tokenizer);
  const bool is_chronos = json.has("chronos_config");
  if (!is_chronos && !json.has("spacewise_every_n_layers")) return std::nullopt;
  require(tokenizer.empty(), folder.string(), " is ", is_chronos ? "Chronos" : "Toto", ", which takes no --tokenizer");
  return is_chronos ? published_chronos(folder, json) : published_toto(folder, json);
}

}  // namespace keel::forecasting
