#pragma once

#include <cstdint>

#include "kernels/common/launch.hpp"

// Causal attention over packed documents. One set of kernels serves the window, compressed and selected branches:
// they differ only in the Band and Selection that say which keys a query sees.
namespace keel::kernels {

inline constexpr int kBlockTokens = 64;  ///< Keys in a selected block.
inline constexpr int kMaxSelected = 64;  ///< Selected blocks per query.
inline constexpr int kMaxGroup = 32;     ///< Query heads per key/value head.
inline constexpr int kMaxSelectionGroup = 16;
inline constexpr int kMaxGroupOf256 = 16;  ///< With heads of that size.
inline constexpr int kMaxSelectionLength = 1 << 20;
inline constexpr int kMaxSpanStrides = 128;  ///< Band::span / Band::stride, when choosing blocks.

inline constexpr int kMaxCluster = 8;       ///< Thread blocks in a cluster, on any Hopper GPU.
inline constexpr int kDecodePartExtra = 4;  ///< A softmax's maximum and denominator, and padding.

inline constexpr int kAllKeys = 1 << 30;

/// Where the documents lie among the query rows and the key rows.
struct Layout {
  const int32_t* offsets = nullptr;  ///< [count + 1], ascending from 0 to `tokens`. Documents may be empty.
  int count = 0;
  int tokens = 0;
  int longest = 0;  ///< No document has more queries.
  /// With a key/value cache, a document's queries start at its position, and its keys at row index * capacity.
  const int32_t* position = nullptr;
  int capacity = 0;
  int64_t position_stride = 0;  ///< From one document's to the next.
};

/// Key i stands for tokens i*stride .. i*stride+span-1 of its document and lies at row (first token) / stride + i.
/// A query sees the last `window` keys whose tokens it has all reached.
struct Band {
  int span = 1;
  int stride = 1;
  int window = kAllKeys;
};

/// If `blocks` is set, a query sees only the keys in its blocks.
struct Selection {
  int32_t* blocks = nullptr;  ///< [tokens, kv_heads, count], counted within the document; -1 for none.
  int count = 0;
};

/// What a kernel found out of bounds, and did not follow.
enum class BoundsFault : int32_t { none, document, cache_position, key_rows, block_index, list_entry };

/// With one query per document, NSA is a chain of short kernels that share their inputs: `q`, `k`, `v`, `gate` and the
/// layout. On Hopper, the kernel that leads the chain waits for those before it lets any other start. So those that
/// follow can work on the inputs at once, and wait only for what the chain itself computes.
enum class Chain : int32_t { none, leads, follows };

struct Attention {
  Element element = Element::bf16;
  int kv_heads = 0;
  int group = 0;
  /// So many neighbours among the `kv_heads` read one head of `k` and `v`, but have their own blocks, dk and dv.
  int sharing = 1;
  int key_size = 0;  ///< With value_size: both 32, 64, 128 or 256; or 192 and 128.
  int value_size = 0;
  int key_rows = 0;
  float scale = 0;
  Layout layout;
  Band band;
  Selection selection;
  Rows q, k, v;
  uint16_t* out = nullptr;       ///< [tokens, heads, value_size]; 0 for a query without keys.
  float* lse = nullptr;          ///< [tokens, heads]: log2 of the softmax's denominator; +inf without keys.
  const float* gate = nullptr;   ///< [tokens, heads], not negative: the weight of this branch. Optional.
  bool accumulate = false;       ///< Add to `mixed`, which an earlier branch wrote.
  BoundsFault* fault = nullptr;  ///< Optional.
  /// With one query per document and a capacity above 128, this many thread blocks may share a head's keys. More than
  /// one needs room for [documents, heads, decode_parts, value_size + kDecodePartExtra].
  int decode_parts = 1;
  float* decode_partial = nullptr;
  Chain chain = Chain::none;
  int32_t* drawn_runs = nullptr;  ///< For a forward pass that draws_runs(): a zero, which it uses up.
};

/// Whether the thread blocks of this GPU's kernels share the work out as they go.
bool draws_runs(const Attention& attention);

/// Whether full attention in short rows with so many keys, over all heads, is faster here than on cuDNN.
bool outruns_cudnn(int key_size, int64_t keys);

/// Writes `out`, `lse` and, with a gate, mixed (+)= gate * out.
void attention_forward(const Attention& attention, uint16_t* mixed, Stream stream);

/// Writes selection.blocks, best first, from the compressed branch's `q`, `k`, `band` and `lse`.
void choose_blocks(const Attention& compressed, const Selection& selection, Stream stream);

/// The same from the selected branch's `q`, `k` and `gate`, by each block's greatest logit under the group's pooled
/// query.
void choose_blocks_by_keys(const Attention& selected, const Selection& selection, Stream stream);

// With one query per document, either choice takes two steps. `scores` is [documents, kv_heads, scored_blocks()].
constexpr int scored_blocks(const Layout& layout) { return layout.capacity / kBlockTokens + 1; }
void score_decoded_blocks(const Attention& compressed, float* scores, Stream stream);
void score_decoded_keys(const Attention& selected, float* scores, Stream stream);
void rank_decoded_blocks(const Attention& attention, const float* scores, const Selection& selection, Stream stream);

struct BranchOutput {
  const uint16_t* out = nullptr;
  const float* lse = nullptr;
  const float* gate = nullptr;  ///< Optional.
};

/// What the backward pass needs of each query and branch.
struct Statistics {
  Element element = Element::bf16;
  int64_t tokens = 0;
  int heads = 0;
  int value_size = 0;
  Rows d_out;                   ///< The gradient of the branches' gated sum, or of the only branch.
  BranchOutput branches[3];     ///< Up to the first without `out`.
  float* statistics = nullptr;  ///< [branches, tokens, heads, 2]; [..., 1] is the gradient of the gate.
};

void attention_statistics(const Statistics& problem, Stream stream);

struct AttentionGradients {
  Rows d_out;
  const float* statistics = nullptr;  ///< This branch's.
  uint16_t* dq = nullptr;             ///< Contiguous, as are dk and dv.
  uint16_t* dk = nullptr;             ///< Rows that hold no key are not written.
  uint16_t* dv = nullptr;
  /// A document's queries are taken in `parts` of `part_tokens`. More than one needs a Band without a window, and
  /// `partial`: room for [parts, key_rows, kv_heads, key_size + value_size].
  int parts = 1;
  int part_tokens = 0;
  float* partial = nullptr;
  float* dq_sums = nullptr;  ///< Room for [summed_query_tiles(), kQueryTileRows, key_size].
  int32_t* turns = nullptr;  ///< Zeros, one more than those tiles.
};

inline constexpr int kQueryTileRows = 64;

/// Several parts must each have a multiple of this.
constexpr int query_tile_tokens(int group) { return kQueryTileRows / group; }

/// 0 if this GPU sums dq in registers.
int64_t summed_query_tiles(const Attention& attention);

/// It takes no Selection; see selection.hpp.
void attention_backward(const Attention& attention, const AttentionGradients& gradients, Stream stream);

}  // namespace keel::kernels
