#include "nn/attention_config.hpp"

#include "core/strings.hpp"

namespace keel::nn {

AttentionConfig AttentionConfig::read(Config& config, int64_t width, const AttentionConfig& defaults) {
  AttentionConfig result;
  result.kind =
      config.choice("model.attention", defaults.kind,
                    {{"full", AttentionKind::full}, {"window", AttentionKind::window}, {"nsa", AttentionKind::nsa}});
  ops::HeadShape& heads = result.heads;
  heads.heads = config.integer("model.heads", defaults.heads.heads, 1, 1024);
  heads.kv_heads = config.integer("model.kv_heads", heads.heads, 1, 1024);
  config.check(heads.heads % heads.kv_heads == 0, "model.kv_heads",
               concat("it must divide model.heads, which is ", heads.heads));
  heads.key_size = config.integer("model.head_size", std::max<int64_t>(width / heads.heads, 2), 2, 1024);
  heads.value_size = config.integer("model.value_size", heads.key_size, 1, 1024);

  ops::SparseShape& sparse = result.sparse;
  sparse.window = config.integer("model.window", defaults.sparse.window, 1);
  sparse.span = config.integer("model.nsa.span", defaults.sparse.span, 1, 4096);
  sparse.stride = config.integer("model.nsa.stride", defaults.sparse.stride, 1, 4096);
  sparse.block = config.integer("model.nsa.block", defaults.sparse.block, 1, 4096);
  sparse.selected = config.integer("model.nsa.selected", defaults.sparse.selected, 3, 4096);
  config.check(sparse.span % sparse.stride == 0 && sparse.block % sparse.stride == 0, "model.nsa.stride",
               concat(sparse.stride, " must divide model.nsa.span (", sparse.span, ") and model.nsa.block (",
                      sparse.block, ")"));
  sparse.choice = config.choice("model.nsa.choice", ops::Choice::keys,
                                {{"compressed", ops::Choice::compressed}, {"keys", ops::Choice::keys}});
  if (config.word("model.nsa.branches", "all", {"all", "selected"}) == "selected") sparse.choice = ops::Choice::heads;
  result.compression = config.choice("model.nsa.compression", defaults.compression,
                                     {{"mean", Compression::mean}, {"mlp", Compression::mlp}});
  result.gate_function = config.choice("model.nsa.gate", defaults.gate_function,
                                       {{"sigmoid", GateFunction::sigmoid}, {"softmax", GateFunction::softmax}});
  result.gate_width = config.integer("model.nsa.gate_width", defaults.gate_width, 1, 4096);
  result.gate_override = config.choice("model.nsa.force", defaults.gate_override,
                                       {{"none", GateOverride::none},
                                        {"uniform", GateOverride::uniform},
                                        {"compressed", GateOverride::compressed},
                                        {"selected", GateOverride::selected},
                                        {"window", GateOverride::window}});
  return result;
}

void AttentionConfig::require_kernel_support() const {
  ops::require_kernel_support(heads, kind == AttentionKind::nsa ? std::optional(sparse) : std::nullopt);
}

double AttentionConfig::mean_keys(int64_t length) const {
  int64_t keys = 0;
  for (int64_t seen = 1; seen <= length; ++seen) {
    if (kind == AttentionKind::full) keys += seen;
    if (kind == AttentionKind::window || has_branches()) keys += std::min(seen, sparse.window);
    if (has_branches() && seen >= sparse.span) keys += (seen - sparse.span) / sparse.stride + 1;
    if (kind != AttentionKind::nsa) continue;
    keys += std::min(seen, (sparse.selected - 1) * sparse.block + (seen - 1) % sparse.block + 1);
  }
  return static_cast<double>(keys) / static_cast<double>(length);
}

}  // namespace keel::nn
