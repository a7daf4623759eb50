#pragma once

#include <optional>

#include "nn/kv_cache.hpp"
#include "nn/layers.hpp"
#include "ops/compression.hpp"
#include "ops/forks.hpp"

namespace keel::nn {

/// What the blocks of one BlockSpec need to know about where the tokens are.
struct PositionInfo {
  /// For causal attention within `documents`. `frequencies` are those of the block's RoPE, if it has any.
  static PositionInfo of(const ops::Documents& documents, const BlockSpec& block, const at::Tensor& frequencies);
  static PositionInfo of(const ops::Forks& forks, const BlockSpec& block, const at::Tensor& frequencies);

  std::optional<ops::Documents> documents;
  std::optional<ops::Forks> forks;
  std::shared_ptr<const PositionInfo> second;  ///< Of their second branches.
  at::Tensor key_mask;  ///< In their place, for attention that is not causal: bool [batch, count].
  /// In their place, for a model whose tokens lie otherwise: the attention itself, of the layer with that name.
  std::function<at::Tensor(const std::string& layer, ops::Qkv qkv)> attend;
  double mean_keys = 0;
  at::Tensor angles;
  at::Tensor cache_rows;
  mutable std::optional<ops::CompressionPlan> compression;  ///< Made by the first block that needs it.
};

/// Turns the tokens of a span into one key, or one value.
class Compressor {
 public:
  Compressor(Parameters& parameters, const std::string& name, const AttentionConfig& config, int64_t size);
  at::Tensor operator()(const at::Tensor& x, const ops::CompressionPlan& plan, const Pass& pass) const;

 private:
  at::Tensor position_embedding_;
  std::optional<Mlp> mlp_;
};

/// How much of each branch each head takes, from the token's features.
class Gates {
 public:
  Gates(Parameters& parameters, const std::string& name, const AttentionConfig& config, int64_t width);
  /// fp32 [3, tokens, heads]
  at::Tensor operator()(const at::Tensor& x, const Pass& pass) const;

 private:
  std::string name_;
  AttentionConfig config_;
  Mlp mlp_;
};

/// Causal self-attention of any kind. One projection gives the queries, then each branch's keys, then their values.
class SelfAttention {
 public:
  SelfAttention(Parameters& parameters, const std::string& name, const AttentionConfig& config,
                const BlockShape& shape);
  /// Of the `norm` of `stream`.
  at::Tensor operator()(const Norm& norm, Residual& stream, const PositionInfo& positions, const LayerKvCache* cache,
                        const Pass& pass) const;
  [[nodiscard]] const Linear& last_map() const { return out_; }
  [[nodiscard]] ops::Tensors matrices() const { return {project_.weight().values(), out_.weight().values()}; }

 private:
  struct Sparse {
    Compressor keys;
    Compressor values;
    Gates gates;
  };

  [[nodiscard]] at::Tensor sparse_attention(const at::Tensor& x, const at::Tensor& q, const ops::KeyValue& all,
                                            const PositionInfo& positions, const LayerKvCache* cache,
                                            const Pass& pass) const;
  /// Without NSA's three branches there are no `gates`, and only the first `keys`.
  [[nodiscard]] at::Tensor attend(const at::Tensor& q, const std::array<ops::KeyValue, 3>& keys,
                                  const at::Tensor& gates, const ops::Documents& documents, const Pass& pass) const;
  [[nodiscard]] at::Tensor attend_to_blocks(const at::Tensor& q, const std::array<ops::KeyValue, 3>& keys,
                                            const at::Tensor& gates, const ops::Documents& documents,
                                            const Pass& pass) const;

  std::string name_;
  AttentionConfig config_;
  Linear project_;
  ops::HeadNorms head_norms_;
  std::optional<Sparse> sparse_;
  Linear out_;
};

}  // namespace keel::nn
