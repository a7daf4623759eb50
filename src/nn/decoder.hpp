#pragma once

#include "nn/multihead_attention.hpp"
#include "nn/self_attention.hpp"
#include "ops/rollout.hpp"

namespace keel::nn {

inline constexpr int64_t kMostLayers = 1024;

struct DecoderConfig {
  /// Reads the model.* keys of the blocks' sizes and their attention.
  static DecoderConfig read(Config& config, const BlockShape& default_shape, const AttentionConfig& default_attention);

  /// Throws an InputError unless `backend` takes these sizes, and logs what full attention runs on.
  void require_support(ops::Backend backend, bool packed_documents) const;

  [[nodiscard]] size_t spec_of(size_t index) const { return spec_by_block.empty() ? 0 : spec_by_block[index]; }
  [[nodiscard]] const BlockSpec& block(size_t index) const { return specs[spec_of(index)]; }
  [[nodiscard]] int64_t layers_with(AttentionKind kind) const;
  [[nodiscard]] bool can_recompute() const { return shape.dropout == 0 && !cross_attention; }

  BlockShape shape;
  std::vector<BlockSpec> specs{1};
  std::vector<size_t> spec_by_block;  ///< If empty, all blocks have the first.
  bool cross_attention = false;
  bool recompute = false;  ///< Activation checkpointing.
};

/// The keys and values of a decoder's cross-attention, projected once for all positions.
struct Memory {
  std::vector<ops::KeyValue> layers;
  ops::Documents decode_layout;
};

/// Pre-norm causal transformer blocks and a final norm.
class Decoder {
 public:
  Decoder(Parameters& parameters, const std::string& name, const DecoderConfig& config);

  /// Of `tokens` [batch, count, width].
  [[nodiscard]] Memory project_memory(const at::Tensor& tokens, const Pass& pass) const;

  /// `x` is fp32 [tokens, width].
  at::Tensor operator()(const at::Tensor& x, const ops::Documents& documents, const Memory* memory,
                        const Pass& pass) const;

  /// The same for the `length` tokens that follow those in `cache`, which takes them in.
  at::Tensor extend(const at::Tensor& x, int64_t length, KvCache& cache, const Memory* memory, const Pass& pass) const;

  [[nodiscard]] KvCache make_cache(int64_t batch, int64_t tokens, const Pass& pass) const;

  /// The blocks' part of a rollout in one kernel, if they are of the kind that it computes.
  [[nodiscard]] std::optional<ops::RolloutBlocks> rollout_blocks(const Memory& memory) const;

 private:
  struct Cross {
    Norm norm;
    MultiheadAttention attention;
  };
  struct Block {
    Norm attention_norm;
    SelfAttention attention;
    std::optional<Norm> attention_post_norm;
    std::optional<Cross> cross;
    Norm feed_forward_norm;
    FeedForward feed_forward;
    std::optional<Norm> feed_forward_post_norm;
    ops::Tensors parameters;
  };

  [[nodiscard]] at::Tensor run(const at::Tensor& x, const ops::Documents& documents, const KvCache* cache,
                               const Memory* memory, const Pass& pass) const;
  void run_block(size_t index, Residual& stream, const PositionInfo& positions, const KvCache* cache,
                 const Memory* memory, const Pass& pass) const;
  void run_checkpointed(size_t index, Residual& stream, const PositionInfo& positions, const Pass& pass) const;

  DecoderConfig config_;
  c10::Device device_;
  ops::Tensors rope_frequencies_;  // Of each spec.
  std::vector<Block> blocks_;
  std::optional<Norm> norm_;
};

}  // namespace keel::nn
