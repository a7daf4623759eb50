#include "models/transformer/config.hpp"

#include <charconv>
#include <cmath>
#include <set>

#include "core/strings.hpp"
#include "models/transformer/family.hpp"

namespace keel::models {
namespace {

std::vector<int64_t> read_indices(Config& config, const std::string& key, const char* what) {
  std::vector<int64_t> ids;
  for (const std::string& text : config.texts(key)) {
    int64_t id = -1;
    const char* end = text.data() + text.size();
    config.check(std::from_chars(text.data(), end, id).ptr == end && id >= 0, key,
                 concat("expected ", what, ", such as [0, 2], found '", text, "'"));
    ids.push_back(id);
  }
  return ids;
}

std::optional<int64_t> read_token_id(Config& config, const std::string& key) {
  const int64_t id = config.integer(key, -1, -1);
  return id < 0 ? std::nullopt : std::optional(id);
}

const Family& read_family(Config& config) {
  std::vector<std::pair<std::string, const Family*>> options;
  for (const Family* family : families()) options.emplace_back(family->name, family);
  return *config.choice("model.family", &llama_family(), options);
}

ops::RopeScaling read_rope_scaling(Config& config) {
  using enum ops::RopeScaling::Type;
  const std::string key = "model.rope_scaling.";
  ops::RopeScaling scaling;
  scaling.type =
      config.choice(key + "type", none, {{"none", none}, {"linear", linear}, {"llama3", llama3}, {"yarn", yarn}});
  const bool is_yarn = scaling.type == yarn;
  // A stored config has every key, so 0 stands for a default that depends on other keys.
  const auto number_or = [&](const char* name, double usual) {
    const double given = config.number(key + name, 0, kNonNegative);
    return given > 0 ? given : usual;
  };
  scaling.factor = config.number(key + "factor", 1, {.low = 1});
  scaling.original_length = config.integer(key + "original_length", 0, 0);
  scaling.slow_turns = number_or("slow_turns", 1);
  scaling.fast_turns = number_or("fast_turns", is_yarn ? 32 : 4);
  scaling.attention_factor = number_or("attention_factor", is_yarn ? 1 + 0.1 * std::log(scaling.factor) : 1);
  config.check(scaling.type != none || scaling.factor == 1, key + "factor", "it needs a model.rope_scaling.type");
  config.check(is_yarn || scaling.attention_factor == 1, key + "attention_factor", "only yarn has one");
  config.check(scaling.type < llama3 || scaling.original_length > 0, key + "original_length",
               "this scaling needs the length that the model was first trained at");
  config.check(scaling.slow_turns < scaling.fast_turns, key + "fast_turns", "it must be above slow_turns");
  return scaling;
}

void read_positions(Config& config, CausalLmConfig& model) {
  const ops::Rope rope{config.number("model.rope_base", 10'000, {.low = 1, .open_low = true}),
                       read_rope_scaling(config)};
  nn::BlockSpec& block = model.decoder.specs.front();
  model.positions = config.integer("model.positions", 0, 0, kernels::kMaxSelectionLength);
  if (!model.family->learned_positions) {
    config.check(model.positions == 0, "model.positions",
                 concat(model.family->name, " has RoPE, not learned positions"));
    config.check(block.attention.heads.key_size % 2 == 0, "model.head_size", "RoPE needs an even size");
    block.rope = rope;
    return;
  }
  config.check(rope.scaling.type == ops::RopeScaling::Type::none, "model.rope_scaling.type",
               concat(model.family->name, " has learned positions, not RoPE"));
  if (model.positions == 0) model.positions = model.max_length;
  config.resolve_as("model.positions", {std::to_string(model.positions)});
  config.check(model.max_length <= model.positions, "model.max_length",
               concat("this model has learned only ", model.positions, " positions (model.positions)"));
}

void read_window_layers(Config& config, nn::StackConfig& decoder) {
  const std::vector<int64_t> layers = read_indices(config, "model.window_layers", "layers' numbers");
  const double base = config.number("model.window_rope_base", 0, kNonNegative);
  config.check(base == 0 || (base > 1 && decoder.specs.front().rope.base > 0), "model.window_rope_base",
               "expected 0, or in a model with RoPE a number above 1");
  if (layers.empty()) return;
  nn::BlockSpec windowed = decoder.specs.front();
  windowed.attention.kind = nn::AttentionKind::window;
  if (base > 0) windowed.rope = {base};
  decoder.specs.push_back(windowed);
  decoder.spec_by_block.resize(decoder.shape.layers);
  for (const int64_t layer : layers) {
    config.check(layer < decoder.shape.layers, "model.window_layers",
                 concat("the layers are 0 to ", decoder.shape.layers - 1, ", found ", layer));
    decoder.spec_by_block[layer] = 1;
  }
}

}  // namespace

void read_lora_targets(Config& config, const std::function<std::vector<Stacked>()>& layout, nn::LoraConfig& lora) {
  const Strings given = config.texts("lora.targets");
  std::set<std::string> wanted(given.begin(), given.end());
  if (wanted.contains("all-linear")) wanted.clear();
  config.resolve_as("lora.targets", {wanted.begin(), wanted.end()});
  if (wanted.empty()) return;
  constexpr std::string_view kBlock = "decoder.blocks.0";
  std::set<std::string> known;
  for (const Stacked& stacked : layout()) {
    const std::string own = module_of(stacked.name);
    if (!own.starts_with(kBlock) || own.ends_with("norm")) continue;
    for (int64_t part = 0; part < std::ssize(stacked.parts); ++part) {
      const std::string module = module_of(stacked.parts[part].name);
      if (wanted.contains(*known.insert(module.substr(module.rfind('.') + 1)).first))
        lora.targets.emplace_back(own.substr(kBlock.size()), part);
    }
  }
  for (const std::string& name : wanted) {
    config.check(known.contains(name), "lora.targets",
                 concat("expected some of ", join({known.begin(), known.end()}, ", "), ", found '", name, "'"));
  }
}

CausalLmConfig CausalLmConfig::read(Config& config, int64_t default_max_length) {
  CausalLmConfig model;
  model.family = &read_family(config);
  // The gain gives GPT-2's deviation of 0.02 at width 768.
  model.decoder =
      nn::StackConfig::read(config, {.layers = 12, .width = 768, .style = model.family->style, .gain = 0.55},
                            {.kind = nn::AttentionKind::nsa, .heads = {.heads = 12}});
  model.decoder.specs.front().attention.scale = config.number("model.attention_scale", 0, kNonNegative);
  model.decoder.shape.zero_branches = config.flag("model.zero_branches", false);
  if (config.flag("train.activation_checkpointing", false)) model.decoder.activations = nn::Activations::recomputed;
  if (config.flag("train.offload", false)) model.decoder.activations = nn::Activations::offloaded;
  model.vocabulary = config.integer("model.vocabulary", 0, 0, 1 << 24);
  model.tie_embeddings = config.flag("model.tie_embeddings", model.tie_embeddings);
  model.max_length = config.integer("model.max_length", default_max_length, 2, kernels::kMaxSelectionLength);
  read_positions(config, model);
  read_window_layers(config, model.decoder);
  model.stop_tokens = read_indices(config, "model.stop_tokens", "token ids");
  model.bos_token = read_token_id(config, "model.bos_token");
  model.pad_token = read_token_id(config, "model.pad_token");
  model.lora = nn::LoraConfig::read(config);
  model.lora.tokens = read_indices(config, "lora.tokens", "token ids");
  model.lora.dropout = config.number("lora.dropout", 0, kBelowOne);
  read_lora_targets(config, [&] { return hf_layout(model, 0); }, model.lora);
  model.lora.base_in_nf4 = config.word("lora.base", "full", {"full", "nf4"}) == "nf4";
  config.check(!model.lora.base_in_nf4 || model.lora.rank > 0, "lora.base",
               "only a frozen base is held in 4 bits; set lora.rank too");
  return model;
}

}  // namespace keel::models
