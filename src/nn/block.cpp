#include "nn/block.hpp"

#include <ATen/ATen.h>

#include "ops/autograd.hpp"

namespace keel::nn {
namespace {

std::optional<Norm> post_norm(Parameters& parameters, const std::string& name, const BlockShape& shape) {
  return shape.style.post_norms ? std::optional(shape.norm(parameters, name)) : std::nullopt;
}

std::variant<SelfAttention, MultiheadAttention> attention_of(Parameters& parameters, const std::string& name,
                                                             const AttentionConfig& config, const BlockShape& shape) {
  if (config.is_causal) return SelfAttention(parameters, name, config, shape);
  return MultiheadAttention(parameters, name, config.heads, shape);
}

}  // namespace

Block::Block(Parameters& parameters, const std::string& name, size_t index, const BlockShape& shape,
             const AttentionConfig& attention, bool cross_attention)
    : index_(index),
      shape_(shape),
      attention_norm_(shape.norm(parameters, name + ".attention_norm")),
      attention_(attention_of(parameters, name + ".attention", attention, shape)),
      attention_post_norm_(post_norm(parameters, name + ".attention_post_norm", shape)),
      cross_(cross_attention ? std::optional(Cross{shape.norm(parameters, name + ".cross_norm"),
                                                   {parameters, name + ".cross", attention.heads, shape}})
                             : std::nullopt),
      feed_forward_(shape.hidden > 0
                        ? std::optional(Last{shape.norm(parameters, name + ".feed_forward_norm"),
                                             {parameters, name + ".feed_forward", shape},
                                             post_norm(parameters, name + ".feed_forward_post_norm", shape)})
                        : std::nullopt),
      parameters_(parameters.trainable_under(name + ".")) {}

void Block::operator()(Residual& stream, const PositionInfo& positions, const KvCache* cache, const Memory* memory,
                       const Pass& pass) const {
  const auto add = [&](at::Tensor update, const std::optional<Norm>& norm = std::nullopt,
                       const Linear* last = nullptr) {
    const ops::Forms forms = last != nullptr ? last->gradient_forms(pass) : ops::Forms();
    if (norm) {
      Residual alone{update, {}, forms};
      update = (*norm)(alone, pass);
    }
    stream.update = at::dropout(update, shape_.dropout, pass.training);
    if (!norm && shape_.dropout == 0) stream.gradient_forms = forms;
  };
  if (const auto* causal = std::get_if<SelfAttention>(&attention_)) {
    add((*causal)(attention_norm_, stream, positions, cache != nullptr ? &cache->layer(index_) : nullptr, pass),
        attention_post_norm_, &causal->last_map());
  } else {
    const auto& attention = std::get<MultiheadAttention>(attention_);
    const at::Tensor normed = attention_norm_(stream, pass);
    add(attention(normed, attention.project_keys(normed, pass), positions.key_mask.size(0), positions.key_mask, pass),
        attention_post_norm_);
  }
  if (cross_) {
    const at::Tensor normed = cross_->norm(stream, pass);
    const ops::KeyValue& keys = memory->layers[index_];
    const bool decoding =
        cache != nullptr && positions.documents->length() == 1 && pass.backend != ops::Backend::reference;
    add(memory->attend ? cross_->attention(normed, keys, memory->attend, pass)
        : decoding     ? cross_->attention.decode(normed, keys, memory->decode_layout, pass)
                       : cross_->attention(normed, keys, positions.documents->batch(), {}, pass));
  }
  if (feed_forward_)
    add(feed_forward_->layers(feed_forward_->norm, stream, pass), feed_forward_->post_norm,
        &feed_forward_->layers.last_map());
}

void Block::checkpointed(Residual& stream, const PositionInfo& positions, const Pass& pass,
                         const ops::Stash& stash) const {
  const auto block = [this, positions, pass, chosen = std::make_shared<at::Tensor>()](const ops::Tensors& inputs) {
    Residual inner{inputs[0], {}};
    Pass own = pass;
    own.chosen_blocks = chosen.get();
    if (at::GradMode::is_enabled()) {  // The first run has reported them.
      own.gates = nullptr;
      own.logits = nullptr;
      own.flops = nullptr;
      own.is_recomputed = true;
      own.is_output_unread = !shape_.style.post_norms;
    }
    (*this)(inner, positions, nullptr, nullptr, own);
    return ops::Tensors{inner.sum, inner.update};
  };
  // Only the sum is kept, which saves a third of the memory.
  const ops::Tensors outputs = ops::checkpoint(block, {std::exchange(stream, {}).total()}, parameters_, stash);
  stream = {outputs[0], outputs[1]};
}

void Block::add_weights_to(ops::RolloutBlocks& rollout) const {
  for (const ops::Tensors& pair :
       {std::get<SelfAttention>(attention_).matrices(), cross_->attention.matrices(), feed_forward_->layers.matrices()})
    rollout.matrices.insert(rollout.matrices.end(), pair.begin(), pair.end());
  rollout.norms.insert(rollout.norms.end(),
                       {attention_norm_.weight(), cross_->norm.weight(), feed_forward_->norm.weight()});
}

}  // namespace keel::nn
