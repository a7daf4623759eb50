#pragma once

#include "nn/layers.hpp"
#include "ops/attention.hpp"

// Attention without a causal mask, over a few tokens: a decoder's cross-attention, or an encoder's self-attention.
namespace keel::nn {

class MultiheadAttention {
 public:
  using Attend = std::function<at::Tensor(const at::Tensor& q, const ops::KeyValue& keys)>;

  MultiheadAttention(Parameters& parameters, const std::string& name, const ops::HeadShape& heads,
                     const BlockShape& shape);

  /// Of `tokens` [batch * count, width].
  [[nodiscard]] ops::KeyValue project_keys(const at::Tensor& tokens, const Pass& pass) const;

  /// `key_mask` is an optional bool [batch, count], true for the keys that count: at least one in each row.
  at::Tensor operator()(const at::Tensor& x, const ops::KeyValue& keys, int64_t batch, const at::Tensor& key_mask,
                        const Pass& pass) const;

  /// The same with the attention itself given.
  at::Tensor operator()(const at::Tensor& x, const ops::KeyValue& keys, const Attend& attend, const Pass& pass) const;

  /// The same for one query per row, on the decoding kernel. `decode_layout` places that query after all tokens.
  [[nodiscard]] at::Tensor decode(const at::Tensor& x, const ops::KeyValue& keys, const ops::Documents& decode_layout,
                                  const Pass& pass) const;

  /// Those that a query goes through.
  [[nodiscard]] ops::Tensors matrices() const { return {query_.weight().values(), out_.weight().values()}; }

 private:
  std::string name_;
  int64_t heads_;
  Linear query_;
  Linear key_value_;
  Linear out_;
};

}  // namespace keel::nn
