#pragma once

// The query-major main loop, for the forward pass and for dQ: a thread block holds a tile of queries in shared memory
// and walks over the keys that any of them sees. The tiles of keys and values are double-buffered.

#include <algorithm>

#include "kernels/attention/softmax.cuh"
#include "kernels/common/products.cuh"

namespace keel::kernels {

/// `Warps` warps of 16 * `Pieces` query rows each, and `Keys` keys at a time. `QueryWidth` is the number of values
/// kept per query row. After the two stages of keys and values come the bit masks of a Selection.
template <typename H, int Warps, int Pieces, int Keys, int QueryWidth>
struct WalkShape : H {
  static constexpr int kWarps = Warps;
  static constexpr int kThreads = 32 * Warps;
  static constexpr int kPieces = Pieces;
  static constexpr int kBlocksPerSm = H::kKeySize <= 64 ? 4 : 2;
  static constexpr int kRows = 16 * Pieces * Warps;
  static constexpr int kKeys = Keys;
  static constexpr int kStages = 2 * kRows * QueryWidth;
  static constexpr int kStageBytes = 2 * Keys * (H::kKeySize + H::kValueSize);
  static constexpr int kMasks = kStages + 2 * kStageBytes;
  static_assert(kMasks <= kMaxSharedBytes && kBlockTokens % Keys == 0);
};

/// 32-bit words in one token's mask of selected blocks.
inline int mask_words(const Attention& a) {
  if (a.selection.blocks == nullptr) return 0;
  return static_cast<int>(divide_up(std::max(a.layout.longest, a.layout.capacity), int64_t{32} * kBlockTokens));
}

template <typename S>
Grid walk_grid(const Attention& a) {
  const int tokens = S::kRows / a.group;
  return {piece_count(a.layout, tokens) * a.kv_heads, S::kThreads, S::kMasks + 4 * (tokens + 1) * mask_words(a)};
}

/// A wide tile computes every block that any of its tokens chose, and masks. That beats reading each token's own
/// blocks from the cache until the documents are long; the more heads share a token's keys, the sooner.
template <typename Wide>
bool should_gather(const Attention& a) {
  if (a.selection.blocks == nullptr) return false;
  const int64_t length = std::max(a.layout.longest, a.layout.capacity);
  return length * a.group > int64_t{96} * kBlockTokens * a.selection.count ||
         walk_grid<Wide>(a).shared_bytes > kMaxSharedBytes;
}

template <typename S>
class KeyWalk {
 public:
  using Product = Products<S::kElement, S::kWarps, S::kKeySize>;

  KEEL_DEVICE KeyWalk(const Attention& a, const TokenRun& run, int words)
      : a_(a), run_(run), rows_(a, run), words_(words) {
    KEEL_UNROLLED (int r = 0; r < 2 * S::kPieces; ++r) {
      last_key_[r] = rows_.last_key_of(held_row<S::kWarps>(r));
    }
    end_ = last_key(a.band, run.position + run.count - 1) + 1;
    if (words > 0) mark_blocks();
  }

  [[nodiscard]] KEEL_DEVICE const RunRows& rows() const { return rows_; }

  template <int Size>
  KEEL_DEVICE void load_queries(Tile<Size> tile, const Rows& source) const {
    rows_.load<S::kRows, S::kThreads>(tile, source);
  }

  /// Starts on the first keys. When it returns, the queries have arrived too.
  KEEL_DEVICE void begin() {
    first_ = skip_unchosen(max(last_key(a_.band, run_.position) - a_.band.window + 1, 0));
    load_keys(first_, 0);
    Product::await_tiles();
  }

  /// Calls `visit(first key, keys, values)` for each tile of keys.
  template <typename Visit>
  KEEL_DEVICE void for_tiles(const Visit& visit) const {
    for (int key = first_, stage = 0; key < end_; stage ^= 1) {
      const int next = skip_unchosen(key + S::kKeys);
      load_keys(next, stage ^ 1);
      visit(key, key_tile(stage), value_tile(stage));
      Product::await_tiles();
      key = next;
    }
  }

  /// Sets the scores of keys that their query does not see to -inf.
  KEEL_DEVICE void mask(float (&scores)[S::kPieces][S::kKeys / 8][4], int key) const {
    int last[2 * S::kPieces];
    bool whole = true;
    KEEL_UNROLLED (int r = 0; r < 2 * S::kPieces; ++r) {
      last[r] = words_ == 0 || chose(rows_.token(held_row<S::kWarps>(r)), key / kBlockTokens) ? last_key_[r] - key : -1;
      whole = whole && last[r] >= S::kKeys - 1 && last[r] < a_.band.window;
    }
    if (ballot(!whole) != 0) mask_keys(scores, last, a_.band.window);
  }

 private:
  /// Mask 0 is the union of all; token t has mask t + 1.
  [[nodiscard]] KEEL_DEVICE uint32_t& mask_word(int mask_index, int word) const {
    return shared<uint32_t>(S::kMasks + 4 * (mask_index * words_ + word));
  }

  [[nodiscard]] KEEL_DEVICE bool chose(int token, int block) const {
    return ((mask_word(token + 1, block >> 5) >> (block & 31)) & 1) != 0;
  }

  KEEL_DEVICE void mark_blocks() const {
    for (int i = thread_index(); i < (run_.count + 1) * words_; i += S::kThreads) mask_word(0, i) = 0;
    sync_block();
    const int count = a_.selection.count;
    for (int i = thread_index(); i < run_.count * count; i += S::kThreads) {
      const int token = i / count;
      const int64_t list = static_cast<int64_t>(run_.start + token) * a_.kv_heads + run_.kv_head;
      const int block = a_.selection.blocks[list * count + i % count];
      const bool reached = block >= 0 && block <= (run_.position + token) / kBlockTokens;
      if (block == -1 || !in_bounds(a_, reached, BoundsFault::block_index)) continue;
      atomic_or(mask_word(0, block >> 5), 1U << (block & 31));
      atomic_or(mask_word(token + 1, block >> 5), 1U << (block & 31));
    }
    sync_block();
  }

  /// `key`, or the start of the next block that some token chose.
  [[nodiscard]] KEEL_DEVICE int skip_unchosen(int key) const {
    if (words_ == 0) return key;
    for (int block = key / kBlockTokens; block * kBlockTokens < end_; block = (block | 31) + 1) {
      const uint32_t later = mask_word(0, block >> 5) >> (block & 31);
      if (later != 0) return max(key, (block + lowest_bit(later)) * kBlockTokens);
    }
    return end_;
  }

  static KEEL_DEVICE Tile<S::kKeySize> key_tile(int stage) { return {S::kStages + stage * S::kStageBytes}; }
  static KEEL_DEVICE Tile<S::kValueSize> value_tile(int stage) { return {key_tile(stage).from_row(S::kKeys).start}; }

  KEEL_DEVICE void load_keys(int key, int stage) const {
    if (key >= end_) return;
    load_keys(key_tile(stage), a_.k, key);
    load_keys(value_tile(stage), a_.v, key);
  }

  template <int Size>
  KEEL_DEVICE void load_keys(Tile<Size> tile, const Rows& source, int key) const {
    const uint16_t* first = head_address<Size>(source, run_.key_row + key, stored_head(a_, run_.kv_head));
    const auto stride = static_cast<unsigned>(source.stride);
    const auto row_address = [&](int row) {
      const unsigned offset = row * stride;  // A stride is under 2^24.
      return first + offset;
    };
    const int valid = end_ - key;
    if (valid >= S::kKeys) {
      load_tile<S::kKeys, S::kThreads>(tile, S::kKeys, row_address);
    } else {
      load_tile<S::kKeys, S::kThreads>(tile, valid, [&](int row) { return row_address(min(row, valid - 1)); });
    }
  }

  const Attention& a_;
  TokenRun run_;
  RunRows rows_;
  int words_;
  int first_ = 0;
  int end_;
  int last_key_[2 * S::kPieces];
};

void attention_backward_queries(const Attention& attention, const AttentionGradients& gradients, Stream stream);

}  // namespace keel::kernels
