#pragma once

#include <ATen/core/Tensor.h>

// keel's causal attention for other LibTorch programs, with autograd. This header is installed, and later versions
// keep what it declares.
//
// Queries are [batch, length, heads, key size]. Keys and values are [batch, length, kv heads, size], with heads a
// multiple of kv heads. Results are [batch, length, heads, value size], and scores are scaled by 1 / sqrt(key size).
//
// bf16 and fp16 on a GPU run on keel's kernels, which refuse a shape that they do not take. Everything else, and
// whatever is called with `reference`, runs in plain ATen. Bad arguments throw a std::runtime_error.
namespace keel::api {

/// The sizes of Native Sparse Attention (Yuan et al., arXiv 2502.11089), in tokens.
struct NsaShape {
  int64_t span = 32;    ///< Of a compressed key.
  int64_t stride = 16;  ///< Between compressed keys; it divides `span` and `block`.
  int64_t block = 64;
  int64_t selected = 16;  ///< Blocks per query, at least 3.
  int64_t window = 512;
};

struct KeysAndValues {
  at::Tensor k;
  at::Tensor v;
};

/// The query at t sees keys t - window + 1 to t.
at::Tensor window_attention(const at::Tensor& q, const KeysAndValues& keys, int64_t window, bool reference = false);

/// Keys or values as [batch, spans, kv heads, size]: entry i is the mean of the `span` tokens from i * stride on.
/// There are (length - span) / stride + 1 spans, or none if the length is below the span.
at::Tensor compress(const at::Tensor& x, const NsaShape& shape = {});

/// int32 [batch, length, kv heads, selected]: the blocks that each query reads, and -1 where there are too few.
/// They are the first, the previous and the current block, and those to which the compressed branch gives the most.
at::Tensor choose_blocks(const at::Tensor& q, const KeysAndValues& compressed, const NsaShape& shape = {},
                         bool reference = false);

/// The sum of the three branches, weighted by `gates` [batch, length, heads, 3], which are not negative.
/// `compressed` has the shape that compress() gives, but may come from any function of each span's tokens.
at::Tensor sparse_attention(const at::Tensor& q, const KeysAndValues& compressed, const KeysAndValues& selected,
                            const KeysAndValues& window, const at::Tensor& gates, const NsaShape& shape = {},
                            bool reference = false);

}  // namespace keel::api
