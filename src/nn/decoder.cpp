#include "nn/decoder.hpp"

#include <ATen/ATen.h>

#include "core/error.hpp"
#include "core/log.hpp"
#include "ops/autograd.hpp"

namespace keel::nn {

DecoderConfig DecoderConfig::read(Config& config, const BlockShape& default_shape,
                                  const AttentionConfig& default_attention) {
  BlockShape shape = default_shape;
  shape.layers = config.integer("model.layers", shape.layers, 1, kMostLayers);
  shape.width = config.integer("model.width", shape.width, 2, 1 << 16);
  const int64_t usual_hidden =
      is_gated(shape.style.activation) ? (shape.width * 8 / 3 + 63) / 64 * 64 : 4 * shape.width;
  shape.hidden = config.integer("model.feed_forward", usual_hidden, 1, 1 << 20);
  shape.norm_epsilon = config.number("model.norm_epsilon", shape.norm_epsilon, kPositive);
  return {shape, {{AttentionConfig::read(config, shape.width, default_attention)}}};
}

int64_t DecoderConfig::layers_with(AttentionKind kind) const {
  int64_t count = 0;
  for (int64_t i = 0; i < shape.layers; ++i) count += block(i).attention.kind == kind ? 1 : 0;
  return count;
}

void DecoderConfig::require_support(ops::Backend backend, bool packed_documents) const {
  if (backend == ops::Backend::reference) return;
  for (const BlockSpec& spec : specs) spec.attention.require_kernel_support();
  ops::require_kernel_width("model.width", shape.width, true);
  if (is_gated(shape.style.activation)) ops::require_kernel_width("model.feed_forward", shape.hidden, false);
  if (layers_with(AttentionKind::full) == 0) return;
  const char* obstacle = ops::cudnn_obstacle(specs.front().attention.heads, packed_documents);
  log::info("full attention runs on ", obstacle == nullptr ? "cuDNN" : concat("keel's kernel: ", obstacle));
}

Decoder::Decoder(Parameters& parameters, const std::string& name, const DecoderConfig& config)
    : config_(config), device_(parameters.device()) {
  const BlockShape& shape = config.shape;
  require(!config.recompute || config.can_recompute(), "activation checkpointing takes no dropout or cross-attention");
  const auto norm = [&](const std::string& norm_name) {
    return Norm(parameters, norm_name, shape.width, shape.norm_epsilon, shape.style.norm);
  };
  const auto post_norm = [&](const std::string& norm_name) {
    return shape.style.post_norms ? std::optional(norm(norm_name)) : std::nullopt;
  };
  for (const auto& [attention, rope] : config.specs)
    rope_frequencies_.push_back(rope.base > 0 ? rope.frequencies(attention.heads.key_size).to(device_) : at::Tensor());
  const auto cross = [&](const std::string& block, const ops::HeadShape& heads) -> std::optional<Cross> {
    if (!config.cross_attention) return std::nullopt;
    return Cross{norm(block + ".cross_norm"), {parameters, block + ".cross", heads.heads, heads.value_size, shape}};
  };
  for (int64_t i = 0; i < shape.layers; ++i) {
    const std::string block = concat(name, ".blocks.", i);
    const AttentionConfig& attention = config.block(i).attention;
    blocks_.push_back({norm(block + ".attention_norm"),
                       {parameters, block + ".attention", attention, shape},
                       post_norm(block + ".attention_post_norm"),
                       cross(block, attention.heads),
                       norm(block + ".feed_forward_norm"),
                       {parameters, block + ".feed_forward", shape},
                       post_norm(block + ".feed_forward_post_norm"),
                       parameters.trainable_under(block + ".")});
  }
  norm_ = norm(name + ".norm");
}

Memory Decoder::project_memory(const at::Tensor& tokens, const Pass& pass) const {
  const at::Tensor last = at::full({}, tokens.size(1) - 1, tokens.options().dtype(at::kInt));
  Memory memory{{}, ops::Documents::cached(tokens.size(0), 1, last, tokens.size(1))};
  for (const Block& block : blocks_)
    memory.layers.push_back(block.cross->attention.project_keys(tokens.flatten(0, 1), pass));
  return memory;
}

KvCache Decoder::make_cache(int64_t batch, int64_t tokens, const Pass& pass) const {
  std::vector<BlockSpec> specs;
  specs.reserve(blocks_.size());
  for (size_t i = 0; i < blocks_.size(); ++i) specs.push_back(config_.block(i));
  return {specs, batch, tokens, at::dtype(pass.dtype).device(device_)};
}

std::optional<ops::RolloutBlocks> Decoder::rollout_blocks(const Memory& memory) const {
  const auto& [attention, rope] = config_.block(0);
  if (config_.specs.size() > 1 || attention.kind == AttentionKind::nsa ||
      attention.heads.heads != attention.heads.kv_heads || attention.heads.key_size != attention.heads.value_size ||
      rope.base > 0 || !config_.cross_attention || config_.shape.style.activation != Activation::gelu) {
    return std::nullopt;
  }
  ops::RolloutBlocks result{
      .memory = memory.layers,
      .window = attention.kind == AttentionKind::window ? attention.sparse.window : kernels::kAllKeys,
      .epsilon = config_.shape.norm_epsilon};
  for (const Block& block : blocks_) {
    for (const ops::Tensors& pair :
         {block.attention.matrices(), block.cross->attention.matrices(), block.feed_forward.matrices()})
      result.matrices.insert(result.matrices.end(), pair.begin(), pair.end());
    result.norms.insert(result.norms.end(),
                        {block.attention_norm.weight(), block.cross->norm.weight(), block.feed_forward_norm.weight()});
  }
  result.norms.push_back(norm_->weight());
  return result;
}

at::Tensor Decoder::operator()(const at::Tensor& x, const ops::Documents& documents, const Memory* memory,
                               const Pass& pass) const {
  return run(x, documents, nullptr, memory, pass);
}

at::Tensor Decoder::extend(const at::Tensor& x, int64_t length, KvCache& cache, const Memory* memory,
                           const Pass& pass) const {
  const at::NoGradGuard no_gradients;
  at::Tensor out = run(x, cache.next(length), &cache, memory, pass);
  cache.advance(length);
  return out;
}

at::Tensor Decoder::run(const at::Tensor& x, const ops::Documents& documents, const KvCache* cache,
                        const Memory* memory, const Pass& pass) const {
  std::vector<PositionInfo> by_spec;
  by_spec.reserve(config_.specs.size());
  for (size_t i = 0; i < config_.specs.size(); ++i)
    by_spec.emplace_back(documents, config_.specs[i], rope_frequencies_[i]);
  Residual stream{x, {}};
  for (size_t i = 0; i < blocks_.size(); ++i) {
    const PositionInfo& positions = by_spec[config_.spec_of(i)];
    if ((config_.recompute || (pass.recomputes && config_.can_recompute())) && at::GradMode::is_enabled()) {
      run_checkpointed(i, stream, positions, pass);
    } else {
      run_block(i, stream, positions, cache, memory, pass);
    }
  }
  return (*norm_)(stream, pass);
}

void Decoder::run_block(size_t index, Residual& stream, const PositionInfo& positions, const KvCache* cache,
                        const Memory* memory, const Pass& pass) const {
  const Block& block = blocks_[index];
  const auto add = [&](at::Tensor update, const std::optional<Norm>& post_norm = std::nullopt) {
    if (post_norm) {
      Residual alone{ops::upcast(update), {}};
      update = (*post_norm)(alone, pass);
    }
    stream.update = config_.shape.dropped(update, pass);
  };
  add(block.attention(block.attention_norm, stream, positions, cache != nullptr ? &cache->layer(index) : nullptr, pass),
      block.attention_post_norm);
  if (block.cross) {
    const at::Tensor normed = block.cross->norm(stream, pass);
    const ops::KeyValue& keys = memory->layers[index];
    const bool decoding =
        cache != nullptr && positions.documents.length() == 1 && pass.backend != ops::Backend::reference;
    add(decoding ? block.cross->attention.decode(normed, keys, memory->decode_layout, pass)
                 : block.cross->attention(normed, keys, positions.documents.batch(), {}, pass));
  }
  add(block.feed_forward(block.feed_forward_norm, stream, pass), block.feed_forward_post_norm);
}

void Decoder::run_checkpointed(size_t index, Residual& stream, const PositionInfo& positions, const Pass& pass) const {
  const auto block = [this, index, positions, pass](const ops::Tensors& inputs) {
    Residual inner{inputs[0], {}};
    Pass own = pass;
    own.copies = nullptr;              // Here memory counts for more than time.
    if (at::GradMode::is_enabled()) {  // The first run has reported them.
      own.gates = nullptr;
      own.logits = nullptr;
      own.flops = nullptr;
    }
    run_block(index, inner, positions, nullptr, nullptr, own);
    return ops::Tensors{inner.sum, inner.update};
  };
  // Only the sum is kept, which saves a third of the memory.
  const at::Tensor sum = stream.update.defined() ? stream.sum + stream.update : stream.sum;
  const ops::Tensors outputs = ops::checkpoint(block, {sum}, blocks_[index].parameters);
  stream = {outputs[0], outputs[1]};
}

}  // namespace keel::nn
