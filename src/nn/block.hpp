#pragma once

#include <variant>

#include "nn/multihead_attention.hpp"
#include "nn/self_attention.hpp"
#include "ops/autograd.hpp"
#include "ops/rollout.hpp"

namespace keel::nn {

/// The keys and values of cross-attention, projected once for all positions.
struct Memory {
  std::vector<ops::KeyValue> layers;
  ops::Documents decode_layout;
  MultiheadAttention::Attend attend;  ///< For a model that masks or scales in its own way.
};

/// The pre-norm transformer block of every model: self-attention, perhaps cross-attention, and a feed-forward part.
class Block {
 public:
  /// `index` is its place in the stack, and so in a cache and a memory.
  Block(Parameters& parameters, const std::string& name, size_t index, const BlockShape& shape,
        const AttentionConfig& attention, bool cross_attention);

  void operator()(Residual& stream, const PositionInfo& positions, const KvCache* cache, const Memory* memory,
                  const Pass& pass) const;
  /// The same, but the backward pass computes its activations again.
  void checkpointed(Residual& stream, const PositionInfo& positions, const Pass& pass, const ops::Stash& stash) const;

  /// Its layer of a Memory, of `tokens` [batch * count, width].
  [[nodiscard]] ops::KeyValue project_memory(const at::Tensor& tokens, const Pass& pass) const {
    return cross_->attention.project_keys(tokens, pass);
  }
  void add_weights_to(ops::RolloutBlocks& rollout) const;

 private:
  struct Cross {
    Norm norm;
    MultiheadAttention attention;
  };

  struct Last {
    Norm norm;
    FeedForward layers;
    std::optional<Norm> post_norm;
  };

  size_t index_;
  BlockShape shape_;
  Norm attention_norm_;
  std::variant<SelfAttention, MultiheadAttention> attention_;
  std::optional<Norm> attention_post_norm_;
  std::optional<Cross> cross_;
  std::optional<Last> feed_forward_;
  ops::Tensors parameters_;
};

}  // namespace keel::nn
