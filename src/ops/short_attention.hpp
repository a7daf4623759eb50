#pragma once

#include "ops/attention.hpp"

// Attention in the short sequences of formulas. `q` and the results are [batch * queries, heads, size].
namespace keel::ops {

/// Whether the short kernel takes these: up to 64 queries and keys in a sequence, in heads of 32 or 64 without groups.
bool is_short(const at::Tensor& q, const KeyValue& keys, int64_t batch);

/// That kernel. With a `window` above 0 it is causal; `key_mask` is optional.
at::Tensor short_attention(const at::Tensor& q, const KeyValue& keys, int64_t batch, int64_t window,
                           const at::Tensor& key_mask);

/// Each query of a sequence sees all keys of that sequence for which `key_mask` [batch, keys] holds, or all if it is
/// undefined. What is not short runs on LibTorch's kernels.
at::Tensor bidirectional_attention(const at::Tensor& q, const KeyValue& keys, int64_t batch, const at::Tensor& key_mask,
                                   Backend backend);

}  // namespace keel::ops
