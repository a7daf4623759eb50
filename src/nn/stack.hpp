#pragma once

#include "nn/block.hpp"
#include "nn/offload.hpp"

namespace keel::nn {

inline constexpr int64_t kMostLayers = 1024;

struct StackConfig {
  /// Reads the model.* keys of the blocks' sizes and their attention.
  static StackConfig read(Config& config, const BlockShape& default_shape, const AttentionConfig& default_attention);

  /// Throws an InputError unless `backend` takes these sizes, and logs what full attention runs on.
  void require_support(ops::Backend backend, bool packed_documents) const;

  [[nodiscard]] size_t spec_of(size_t index) const { return spec_by_block.empty() ? 0 : spec_by_block[index]; }
  [[nodiscard]] const BlockSpec& block(size_t index) const { return specs[spec_of(index)]; }
  [[nodiscard]] int64_t layers_with(AttentionKind kind) const;
  [[nodiscard]] bool can_recompute() const { return shape.dropout == 0 && !cross_attention; }

  BlockShape shape;
  std::vector<BlockSpec> specs{1};
  std::vector<size_t> spec_by_block;  ///< If empty, all blocks have the first.
  int64_t feed_forward_every = 1;     ///< Of so many blocks, only the last has a feed-forward part.
  bool cross_attention = false;
  Activations activations = Activations::kept;
};

/// Transformer blocks and a final norm: a decoder, an encoder, or the body of a forecasting model.
class Stack {
 public:
  /// The blocks are `name`.0 and so on. Without a `norm_name` there is no final norm.
  Stack(Parameters& parameters, const std::string& name, const std::string& norm_name, const StackConfig& config);

  /// Of `tokens` [batch, count, width].
  [[nodiscard]] Memory project_memory(const at::Tensor& tokens, const Pass& pass) const;

  /// `x` is fp32 [tokens, width], and each spec has its `positions`.
  at::Tensor operator()(const at::Tensor& x, const std::vector<PositionInfo>& positions, const Pass& pass,
                        const KvCache* cache = nullptr, const Memory* memory = nullptr) const;
  /// For causal attention within `documents`.
  at::Tensor operator()(const at::Tensor& x, const ops::Documents& documents, const Memory* memory, const Pass& pass,
                        const KvCache* cache = nullptr) const;

  at::Tensor operator()(const at::Tensor& x, const ops::Forks& forks, const Pass& pass) const;

  /// The same for the `length` tokens that follow those in `cache`, which takes them in.
  at::Tensor extend(const at::Tensor& x, int64_t length, KvCache& cache, const Memory* memory, const Pass& pass) const;

  [[nodiscard]] KvCache make_cache(int64_t batch, int64_t tokens, const Pass& pass,
                                   std::optional<c10::Device> device = std::nullopt) const;

  /// The blocks' part of a rollout in one kernel, if they are of the kind that it computes.
  [[nodiscard]] std::optional<ops::RolloutBlocks> rollout_blocks(const Memory& memory) const;

 private:
  template <typename Layout>
  [[nodiscard]] std::vector<PositionInfo> positions_in(const Layout& layout) const;

  StackConfig config_;
  c10::Device device_;
  ops::Tensors rope_frequencies_;  // Of each spec.
  std::vector<Block> blocks_;
  std::optional<Norm> norm_;
  mutable Offload offload_;
};

}  // namespace keel::nn
