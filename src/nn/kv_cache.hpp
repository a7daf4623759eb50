#pragma once

#include "nn/attention_config.hpp"

namespace keel::nn {

struct LayerKvCache {
  ops::KeyValue tokens;      ///< [batch * capacity, kv heads of every branch, size]
  ops::KeyValue compressed;  ///< With NSA: [batch * capacity / stride, kv heads, size]
};

/// Keys and values of the tokens so far, allocated once. The position lives on the device, so a decoding step is the
/// same work at every position and can be replayed as a graph.
class KvCache {
 public:
  /// Room for at least `tokens` per sequence.
  KvCache(const std::vector<BlockSpec>& blocks, int64_t batch, int64_t tokens, const at::TensorOptions& options);

  /// The next `length` tokens of each sequence. Throws an InputError if they do not fit; whoever replays
  /// a graph of the step must see to that themselves.
  [[nodiscard]] ops::Documents next(int64_t length) const;
  void advance(int64_t length);

  /// Keeps the first `tokens` of each sequence; 0 starts afresh.
  void set_length(int64_t tokens);

  /// Copies the first `tokens` of the sequences `from` to those `to`. Both are int64, and may overlap.
  void copy(const at::Tensor& from, const at::Tensor& to, int64_t tokens) const;

  [[nodiscard]] const LayerKvCache& layer(size_t index) const { return layers_[index]; }
  [[nodiscard]] int64_t capacity() const { return capacity_; }
  [[nodiscard]] int64_t bytes() const;

 private:
  [[nodiscard]] ops::Tensors tensors() const;

  int64_t batch_;
  int64_t capacity_;
  int64_t length_ = 0;
  at::Tensor position_;
  std::vector<LayerKvCache> layers_;
};

}  // namespace keel::nn
