#include "nn/self_attention.hpp"

#include <ATen/ATen.h>

namespace keel::nn {
namespace {

constexpr int64_t kTokensForLogitSize = 8;

int64_t branch_count(const AttentionConfig& config) { return config.has_branches() ? 3 : 1; }

/// With the key/value heads of all branches.
ops::HeadShape projected_heads(const AttentionConfig& config) {
  ops::HeadShape heads = config.heads;
  heads.kv_heads *= branch_count(config);
  return heads;
}

Linear projection(Parameters& parameters, const std::string& name, const ops::HeadShape& heads,
                  const BlockShape& shape) {
  const std::vector parts{heads.heads * heads.key_size, heads.kv_heads * heads.key_size,
                          heads.kv_heads * heads.value_size};
  const int64_t outputs = parts[0] + parts[1] + parts[2];
  return {parameters, name, shape.width, outputs,
          shape.into_branch(shape.style.qkv_bias, shape.style.fused_qkv ? std::vector{outputs} : parts)};
}

ops::HeadNorms head_norms(Parameters& parameters, const std::string& name, int64_t size, const BlockShape& shape) {
  if (!shape.style.qk_norm) return {};
  return {parameters.add(name + ".query_norm.weight", {size}, {.mean = 1}, Kind::norm),
          parameters.add(name + ".key_norm.weight", {size}, {.mean = 1}, Kind::norm), shape.norm_epsilon};
}

}  // namespace

PositionInfo PositionInfo::of(const ops::Documents& documents, const BlockSpec& block, const at::Tensor& frequencies) {
  const auto& [attention, rope] = block;
  PositionInfo info{.documents = documents, .mean_keys = attention.mean_keys(documents.length())};
  if (frequencies.defined())
    info.angles = ops::rope_cos_sin(info.documents->positions(), frequencies, rope.scaling.attention_factor);
  if (documents.is_cached()) info.cache_rows = info.documents->positions() + info.documents->key_starts();
  return info;
}

PositionInfo PositionInfo::of(const ops::Forks& forks, const BlockSpec& block, const at::Tensor& frequencies) {
  PositionInfo info = of(forks.first(), block, {});
  info.forks = forks;
  info.second = std::make_shared<const PositionInfo>(of(forks.second(), block, {}));
  if (frequencies.defined())
    info.angles = ops::rope_cos_sin(forks.positions(), frequencies, block.rope.scaling.attention_factor);
  return info;
}

Compressor::Compressor(Parameters& parameters, const std::string& name, const AttentionConfig& config, int64_t size) {
  if (config.compression == Compression::mean) return;
  position_embedding_ =
      parameters.add(name + ".place_code", {config.sparse.span, size}, {.std = 0.02}, Kind::embedding);
  mlp_.emplace(parameters, name, std::vector{config.sparse.span * size, 2 * size, size}, LinearOptions{});
}

at::Tensor Compressor::operator()(const at::Tensor& x, const ops::CompressionPlan& plan, const Pass& pass) const {
  if (!mlp_) return plan.means(x, pass.backend);
  return (*mlp_)((plan.spans(x) + position_embedding_.to(x.scalar_type())).flatten(2), pass);
}

// Small and random: every gate starts near one half (or one third), and no two heads start alike.
Gates::Gates(Parameters& parameters, const std::string& name, const AttentionConfig& config, int64_t width)
    : name_(name),
      config_(config),
      mlp_(parameters, name, {width, config.gate_width, 3 * config.heads.heads},
           {.gain = 0.5,
            .bias = true,
            .bias_init = {.std = 0.02},
            .kind = Kind::gate,
            .trainable = config.gate_override == GateOverride::none}) {}

at::Tensor Gates::operator()(const at::Tensor& x, const Pass& pass) const {
  const GateOverride forced = config_.gate_override;
  at::Tensor gates;
  if (forced == GateOverride::none) {
    const bool is_sigmoid = config_.gate_function == GateFunction::sigmoid;
    const at::Tensor outputs = mlp_(x, pass, 0, is_sigmoid ? ops::Epilogue::sigmoid : ops::Epilogue::none);
    gates = ops::upcast(outputs).unflatten(1, {3, -1}).transpose(0, 1).contiguous();
    if (!is_sigmoid) gates = gates.softmax(0);
  } else {
    const at::TensorOptions options = x.options().dtype(x.scalar_type() == at::kDouble ? at::kDouble : at::kFloat);
    gates = at::full({3, x.size(0), config_.heads.heads}, forced == GateOverride::uniform ? 1.0 / 3 : 0, options);
    if (forced == GateOverride::compressed) gates[ops::kCompressed].fill_(1);
    if (forced == GateOverride::selected) gates[ops::kSelected].fill_(1);
    if (forced == GateOverride::window) gates[ops::kWindow].fill_(1);
  }
  if (pass.gates != nullptr)
    pass.gates->push_back({name_, gates.detach(), x.detach().select(1, 0).clone(), forced == GateOverride::none});
  return gates;
}

SelfAttention::SelfAttention(Parameters& parameters, const std::string& name, const AttentionConfig& config,
                             const BlockShape& shape)
    : name_(name),
      config_(config),
      project_(projection(parameters, name + ".qkv", projected_heads(config), shape)),
      head_norms_(head_norms(parameters, name, config.heads.key_size, shape)),
      sparse_(!config.has_branches()
                  ? std::nullopt
                  : std::optional(Sparse{{parameters, name + ".compress_keys", config, config.heads.key_size},
                                         {parameters, name + ".compress_values", config, config.heads.value_size},
                                         {parameters, name + ".gate", config, shape.width}})),
      out_(parameters, name + ".out", config.heads.heads * config.heads.value_size, shape.width,
           shape.into_stream(shape.style.out_bias)) {}

at::Tensor SelfAttention::operator()(const Norm& norm, Residual& stream, const PositionInfo& positions,
                                     const LayerKvCache* cache, const Pass& pass) const {
  const auto& [heads, kv_heads, key_size, value_size] = config_.heads;
  ops::Rotation rotation{projected_heads(config_), positions.angles, head_norms_};
  const auto [x, projected] =
      norm.project(stream, project_, pass, ops::Gating::none, cache == nullptr ? &rotation : nullptr);
  std::optional<ops::CachePlace> place;
  if (cache != nullptr) place = {cache->tokens, positions.cache_rows};
  const ops::Qkv qkv = ops::split_heads(projected, rotation, pass.backend, place, project_.gradient_forms(pass));
  if (pass.logits != nullptr) {
    const at::Tensor sample = qkv.queries_and_keys().slice(0, 0, kTokensForLogitSize);
    // A view costs no kernel, but keeps all tokens, as only a backward pass would.
    pass.logits->push_back({name_, at::GradMode::is_enabled() ? sample : sample.clone(), heads});
  }
  const at::Tensor q = config_.scale > 0 ? qkv.q * (config_.scale * std::sqrt(key_size)) : qkv.q;
  const ops::KeyValue& keys = cache != nullptr ? cache->tokens : qkv.keys;

  pass.count_flops(static_cast<double>(q.size(0) * heads) * positions.mean_keys, key_size + value_size);
  const auto within = [&](const PositionInfo& where, const ops::KeyValue& seen, const Pass& own) {
    return sparse_ ? sparse_attention(x, q, seen, where, cache, own) : attend(q, {seen}, {}, *where.documents, own);
  };
  at::Tensor mixed = positions.attend ? positions.attend(name_, qkv) : within(positions, keys, pass);
  if (const auto& forks = positions.forks)
    mixed = forks->merged(mixed, within(*positions.second, forks->moved(keys), pass.inference()));
  return out_(pass.observe(name_, mixed).flatten(1), pass);
}

at::Tensor SelfAttention::sparse_attention(const at::Tensor& x, const at::Tensor& q, const ops::KeyValue& all,
                                           const PositionInfo& positions, const LayerKvCache* cache,
                                           const Pass& pass) const {
  const ops::Tensors k = all.k.chunk(3, 1);
  const ops::Tensors v = all.v.chunk(3, 1);
  ops::KeyValue compressed{k[ops::kCompressed], v[ops::kCompressed]};
  if (cache != nullptr && config_.compression == Compression::mean && pass.backend == ops::Backend::cuda) {
    ops::store_means(std::exchange(compressed, cache->compressed), cache->compressed, *positions.documents,
                     config_.sparse);
  } else {
    if (!positions.compression) positions.compression.emplace(*positions.documents, config_.sparse);
    const ops::CompressionPlan& plan = *positions.compression;
    compressed = {sparse_->keys(compressed.k, plan, pass), sparse_->values(compressed.v, plan, pass)};
    if (cache != nullptr) compressed = ops::store_in_cache({cache->compressed, plan.cache_rows()}, compressed);
  }
  const std::array<ops::KeyValue, 3> keys{
      {compressed, {k[ops::kSelected], v[ops::kSelected]}, {k[ops::kWindow], v[ops::kWindow]}}};
  return attend(q, keys, sparse_->gates(x, pass), *positions.documents, pass);
}

at::Tensor SelfAttention::attend_to_blocks(const at::Tensor& q, const std::array<ops::KeyValue, 3>& keys,
                                           const at::Tensor& gates, const ops::Documents& documents,
                                           const Pass& pass) const {
  const ops::SparseShape& shape = config_.sparse;
  const auto choice = [&] {
    return ops::choose_blocks(q, keys.at(sparse_ ? shape.scorer() : 0), shape, documents, pass.backend,
                              sparse_ ? gates[ops::kSelected] : gates);
  };
  if (pass.selected_masses != nullptr) {
    const at::Tensor& k = keys.at(sparse_ ? ops::kSelected : 0).k;
    pass.selected_masses->push_back(ops::selected_mass(q, k, choice(), shape, documents).mean());
  }
  if (!sparse_ && documents.capacity() <= shape.selected * shape.block)
    return ops::full_attention(q, keys[0], documents, pass.backend);
  // The compressed branch scores the blocks on its way, so only a choice by keys is worth keeping.
  at::Tensor blocks;
  if (at::Tensor* kept = pass.chosen_blocks; kept != nullptr && shape.choice != ops::Choice::compressed)
    blocks = kept->defined() ? std::exchange(*kept, {}) : (*kept = choice());
  return sparse_ ? ops::sparse_attention(q, keys, gates, shape, documents, pass.backend, blocks)
                 : ops::selected_attention(q, keys[0], blocks, shape, documents, pass.backend);
}

at::Tensor SelfAttention::attend(const at::Tensor& q, const std::array<ops::KeyValue, 3>& keys, const at::Tensor& gates,
                                 const ops::Documents& documents, const Pass& pass) const {
  if (documents.lengths().empty() || pass.backend == ops::Backend::cuda) {
    if (config_.kind == AttentionKind::nsa) return attend_to_blocks(q, keys, gates, documents, pass);
    if (config_.kind == AttentionKind::full) return ops::full_attention(q, keys[0], documents, pass.backend);
    return ops::window_attention(q, keys[0], config_.sparse.window, documents, pass.backend);
  }
  ops::Tensors outputs;
  for (int64_t index = 0, first = 0; index < documents.batch(); first += documents.lengths()[index++]) {
    const int64_t length = documents.lengths()[index];
    if (length == 0) continue;
    const auto own_rows = [&](const at::Tensor& all) { return all.unflatten(0, {documents.batch(), -1})[index]; };
    std::array<ops::KeyValue, 3> own;
    for (int64_t i = 0; i < branch_count(config_); ++i) own.at(i) = {own_rows(keys.at(i).k), own_rows(keys.at(i).v)};
    outputs.push_back(attend(q.narrow(0, first, length), own, sparse_ ? gates.narrow(1, first, length) : gates,
                             documents.sequence(index), pass));
  }
  return at::cat(outputs);
}

}  // namespace keel::nn
