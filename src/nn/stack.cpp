#include "nn/stack.hpp"

#include <ATen/ATen.h>

#include "core/error.hpp"
#include "core/log.hpp"

namespace keel::nn {

StackConfig StackConfig::read(Config& config, const BlockShape& default_shape,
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

int64_t StackConfig::layers_with(AttentionKind kind) const {
  int64_t count = 0;
  for (int64_t i = 0; i < shape.layers; ++i) count += block(i).attention.kind == kind ? 1 : 0;
  return count;
}

void StackConfig::require_support(ops::Backend backend, bool packed_documents) const {
  if (backend == ops::Backend::reference) return;
  for (const BlockSpec& spec : specs) spec.attention.require_kernel_support();
  ops::require_kernel_width("model.width", shape.width, true);
  if (is_gated(shape.style.activation)) ops::require_kernel_width("model.feed_forward", shape.hidden, false);
  if (layers_with(AttentionKind::full) == 0) return;
  const ops::HeadShape& heads = specs.front().attention.heads;
  if (const char* obstacle = ops::cudnn_obstacle(heads, packed_documents))
    return log::info("full attention runs on keel's kernel: ", obstacle);
  log::info("full attention runs on cuDNN",
            ops::outruns_cudnn(heads, 1024, 1024) ? ", and for many short rows on keel's kernel" : "");
}

Stack::Stack(Parameters& parameters, const std::string& name, const std::string& norm_name, const StackConfig& config)
    : config_(config), device_(parameters.device()), offload_(config.shape.layers) {
  require(config.activations == Activations::kept || config.can_recompute(),
          "activation checkpointing takes no dropout or cross-attention");
  for (const auto& [attention, rope] : config.specs)
    rope_frequencies_.push_back(rope.base > 0 ? rope.frequencies(attention.heads.key_size).to(device_) : at::Tensor());
  for (int64_t i = 0; i < config.shape.layers; ++i) {
    BlockShape shape = config.shape;
    if ((i + 1) % config.feed_forward_every != 0) shape.hidden = 0;
    blocks_.emplace_back(parameters, concat(name, ".", i), i, shape, config.block(i).attention, config.cross_attention);
  }
  if (!norm_name.empty()) norm_ = config.shape.norm(parameters, norm_name);
}

Memory Stack::project_memory(const at::Tensor& tokens, const Pass& pass) const {
  const at::Tensor last = at::full({}, tokens.size(1) - 1, tokens.options().dtype(at::kInt));
  Memory memory{{}, ops::Documents::cached(tokens.size(0), 1, last, tokens.size(1))};
  for (const Block& block : blocks_) memory.layers.push_back(block.project_memory(tokens.flatten(0, 1), pass));
  return memory;
}

KvCache Stack::make_cache(int64_t batch, int64_t tokens, const Pass& pass, std::optional<c10::Device> device) const {
  std::vector<BlockSpec> specs;
  specs.reserve(blocks_.size());
  for (size_t i = 0; i < blocks_.size(); ++i) specs.push_back(config_.block(i));
  return {specs, batch, tokens, at::dtype(pass.dtype).device(device.value_or(device_))};
}

std::optional<ops::RolloutBlocks> Stack::rollout_blocks(const Memory& memory) const {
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
  for (const Block& block : blocks_) block.add_weights_to(result);
  result.norms.push_back(norm_->weight());
  return result;
}

template <typename Layout>
std::vector<PositionInfo> Stack::positions_in(const Layout& layout) const {
  std::vector<PositionInfo> by_spec;
  by_spec.reserve(config_.specs.size());
  for (size_t i = 0; i < config_.specs.size(); ++i)
    by_spec.push_back(PositionInfo::of(layout, config_.specs[i], rope_frequencies_[i]));
  return by_spec;
}

at::Tensor Stack::operator()(const at::Tensor& x, const ops::Forks& forks, const Pass& pass) const {
  return (*this)(x, positions_in(forks), pass);
}

at::Tensor Stack::operator()(const at::Tensor& x, const ops::Documents& documents, const Memory* memory,
                             const Pass& pass, const KvCache* cache) const {
  return (*this)(x, positions_in(documents), pass, cache, memory);
}

at::Tensor Stack::extend(const at::Tensor& x, int64_t length, KvCache& cache, const Memory* memory,
                         const Pass& pass) const {
  const at::NoGradGuard no_gradients;
  at::Tensor out = (*this)(x, positions_in(cache.next(length)), pass, &cache, memory);
  cache.advance(length);
  return out;
}

at::Tensor Stack::operator()(const at::Tensor& x, const std::vector<PositionInfo>& positions, const Pass& pass,
                             const KvCache* cache, const Memory* memory) const {
  const Activations way = config_.can_recompute() && at::GradMode::is_enabled()
                              ? std::max(config_.activations, pass.activations)
                              : Activations::kept;
  Residual stream{x, {}};
  for (size_t i = 0; i < blocks_.size(); ++i) {
    const PositionInfo& own = positions[config_.spec_of(i)];
    if (way == Activations::kept) {
      blocks_[i](stream, own, cache, memory, pass);
    } else {
      blocks_[i].checkpointed(stream, own, pass,
                              way == Activations::offloaded ? offload_.stash(i, *pass.beside) : ops::Stash());
    }
  }
  return norm_ ? (*norm_)(stream, pass) : stream.total();
}

}  // namespace keel::nn
