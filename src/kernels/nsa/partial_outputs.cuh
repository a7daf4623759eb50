#pragma once

// What the selected branch's two passes have in common: the queries of a Chunk, and their partial outputs.
// Those are stored in the accumulator's layout: of each 32 columns, lane l of four has the pairs at 2l, 2l + 8, ...

#include <algorithm>

#include "kernels/attention/key_tiles.cuh"
#include "kernels/common/products.cuh"
#include "kernels/nsa/selection.hpp"

namespace keel::kernels {

struct Slab {
  int first_token;
  int tokens;
  const Chunk* chunks;
};

inline Slab slab_of(const Attention& a, const BlockLists& lists, int index) {
  const int first = index * lists.slab_tokens;
  return {first, std::min(lists.slab_tokens, a.layout.tokens - first),
          lists.chunks + int64_t{index} * lists.slab_chunks};
}

KEEL_DEVICE KeyTile keys_of(const Chunk& chunk) { return {{0, 0, 0, chunk.key_row, 0}, chunk.kv_head, 0, chunk.keys}; }

/// A chunk's (entry, head) pairs, taken in rounds of 64 rows. Rows past the end act as the last.
class ChunkRows {
 public:
  static constexpr int kBytes = 4 * kMaxChunkEntries;

  /// Reads the entries into shared memory at `start`.
  KEEL_DEVICE ChunkRows(const Attention& a, const BlockLists& lists, const Slab& slab, const Chunk& chunk, int start)
      : a_(a),
        slab_(slab),
        pairs_(a.group),
        start_(start),
        rows_(chunk.count * a.group),
        kv_head_(chunk.kv_head),
        diagonal_(chunk.diagonal) {
    for (int i = thread_index(); i < chunk.count; i += 128) {
      const auto entry = static_cast<int>(lists.entries[chunk.begin + i]);
      const int token = entry / (a.kv_heads * a.selection.count) - slab.first_token;
      const bool valid = in_bounds(a, token >= 0 && token < slab.tokens, BoundsFault::list_entry);
      shared<int>(start + 4 * i) = valid ? token * kMaxSelected + entry % a.selection.count : 0;
    }
    sync_block();
  }

  [[nodiscard]] KEEL_DEVICE int rounds() const { return (rows_ + 63) / 64; }
  [[nodiscard]] KEEL_DEVICE bool has(int round, int row) const { return 64 * round + row < rows_; }

  /// Counted from the block's first key. Lists ascend, so row 0 has a round's least.
  [[nodiscard]] KEEL_DEVICE int last_key_of(int round, int row) const {
    return slab_.first_token + static_cast<int>(find(round, row).token) - diagonal_;
  }

  /// In arrays of shape [tokens, heads].
  [[nodiscard]] KEEL_DEVICE int64_t number(int round, int row) const {
    const Pair pair = find(round, row);
    return head_number(a_, slab_.first_token + static_cast<int>(pair.token), kv_head_, static_cast<int>(pair.head));
  }

  /// In arrays of shape [the slab's entries, group].
  [[nodiscard]] KEEL_DEVICE unsigned partial(int round, int row) const {
    const Pair pair = find(round, row);
    return ((pair.token * a_.kv_heads + kv_head_) * a_.selection.count + pair.choice) * a_.group + pair.head;
  }

  /// Starts loading q and, if its tile and its Rows follow, d_out.
  template <int KeySize, typename... Second>
  KEEL_DEVICE void load(int round, Tile<KeySize> queries, const Second&... d_out) const {
    constexpr int kRowsAtOnce = 128 / Tile<KeySize>::kLineChunks;
    Pair pairs[64 / kRowsAtOnce];
    KEEL_UNROLLED (int i = 0; i < 64 / kRowsAtOnce; ++i)
      pairs[i] = find(round, i * kRowsAtOnce + thread_index() / Tile<KeySize>::kLineChunks);
    const auto copy = [&](auto tile, const Rows& source) {
      constexpr unsigned kSize = decltype(tile)::kRowBytes / 2;
      const uint16_t* first = head_address<kSize>(source, slab_.first_token, kv_head_ * a_.group);
      int i = 0;
      load_tile<64, 128>(tile, rows_ - 64 * round, [&](int) {
        const Pair& pair = pairs[i++];
        return first + (uint64_t{pair.token} * static_cast<unsigned>(source.stride) + uint64_t{pair.head} * kSize);
      });
    };
    copy(queries, a_.q);
    if constexpr (sizeof...(Second) > 0) copy(d_out...);
  }

  /// Stores an accumulator into partial outputs of `Size` values, from `column` on.
  template <Element E, int Size, int N>
  KEEL_DEVICE void store(int round, const float (&values)[1][N][4], int column, uint16_t* partials) const {
    KEEL_UNROLLED (int r = 0; r < 2; ++r) {
      if (!has(round, held_row<4>(r))) continue;
      auto* target =
          reinterpret_cast<uint4*>(partials + static_cast<int64_t>(partial(round, held_row<4>(r))) * Size + column) +
          (lane_index() & 3);
      const auto pair = [&](int n) { return pack<E>(values[0][n][2 * r], values[0][n][2 * r + 1]); };
      KEEL_UNROLLED (int n = 0; n < N; n += 4)
        store_streaming(target + n, {pair(n), pair(n + 1), pair(n + 2), pair(n + 3)});
    }
  }

 private:
  struct Pair {
    unsigned token;  ///< Within the slab.
    unsigned choice;
    unsigned head;
  };

  [[nodiscard]] KEEL_DEVICE Pair find(int round, int row) const {
    const int flat = min(64 * round + row, rows_ - 1);
    const auto entry = shared<unsigned>(start_ + 4 * pairs_.token(flat));
    return {entry / kMaxSelected, entry % kMaxSelected, static_cast<unsigned>(pairs_.head(flat))};
  }

  const Attention& a_;
  const Slab& slab_;
  GroupedRows pairs_;
  int start_;
  int rows_;
  int kv_head_;
  int diagonal_;
};

inline constexpr int kMergeThreads = 256;

template <int Size>
int64_t merge_blocks(const Attention& a, const Slab& slab) {
  return divide_up(int64_t{slab.tokens} * a.kv_heads * a.group * (Size / 8), kMergeThreads);
}

/// One thread's eight columns of one query head's result.
template <Element E, int Size>
class Merge {
 public:
  KEEL_DEVICE Merge(const Attention& a, const BlockLists& lists, const Slab& slab, int block)
      : group_(a.group), count_(a.selection.count) {
    const int heads = slab.tokens * a.kv_heads * a.group;
    const int64_t thread = static_cast<int64_t>(block) * kMergeThreads + thread_index();
    const int own = min(static_cast<int>(thread / (Size / 8)), heads - 1);
    writes = thread / (Size / 8) < heads;
    column = 8 * static_cast<int>(thread % (Size / 8));
    number = head_number(a, slab.first_token, 0, own);
    const int first_entry = own / group_ * count_;
    first_partial_ = first_entry * group_ + own % group_;
    const int32_t* numbers = lists.numbers + (slab.first_token * a.kv_heads * count_ + first_entry);
    for (int choice = lane_index() & 3; choice < count_; choice += 4)
      listed_ |= uint64_t{numbers[choice] < lists.lists ? 1U : 0U} << choice;
    listed_ |= shuffle_xor(listed_, 1);
    listed_ |= shuffle_xor(listed_, 2);
  }

  /// The greatest of `value(partial)`, or -inf.
  template <typename Value>
  [[nodiscard]] KEEL_DEVICE float greatest(const Value& value) const {
    float top = -kInfinity;
    for (int choice = lane_index() & 3; choice < count_; choice += 4)
      top = fmaxf(top, is_listed(choice) ? value(partial(choice)) : -kInfinity);
    return lanes_max<4>(top);
  }

  /// The sum of the partial outputs, each times `weight(partial)`; `total` gets the sum of those.
  template <typename Weight>
  [[nodiscard]] KEEL_DEVICE Vec8 sum(const uint16_t* partials, float& total, const Weight& weight) const {
    constexpr int kAtOnce = 8;
    Vec8 sum{};
    total = 0;
    for (int first = 0; first < count_; first += kAtOnce) {
      uint4 bits[kAtOnce];
      float weights[kAtOnce];
      KEEL_UNROLLED (int i = 0; i < kAtOnce; ++i) {
        const bool listed = is_listed(first + i);
        bits[i] = listed ? load_streaming(reinterpret_cast<const uint4*>(
                               partials + static_cast<int64_t>(partial(first + i)) * Size + column))
                         : uint4{};
        weights[i] = listed ? weight(partial(first + i)) : 0;
      }
      KEEL_UNROLLED (int i = 0; i < kAtOnce; ++i) {
        add_scaled(sum, weights[i], widen<E>(bits[i]));
        total += weights[i];
      }
    }
    // Four lanes transpose their four pairs, which puts the columns in order.
    KEEL_UNROLLED (int bit = 1; bit <= 2; bit *= 2) {
      const bool upper = (lane_index() & bit) != 0;
      KEEL_UNROLLED (int i = 0; i < 8; ++i) {
        if ((i & 2 * bit) != 0) continue;
        const float received = shuffle_xor(upper ? sum.at[i] : sum.at[i + 2 * bit], bit);
        sum.at[i] = upper ? received : sum.at[i];
        sum.at[i + 2 * bit] = upper ? sum.at[i + 2 * bit] : received;
      }
    }
    return sum;
  }

  /// Writes partials.result, with `weight` * `own` as the selected branch's part.
  KEEL_DEVICE void mix(const PartialOutputs& partials, float weight, const Vec8& own) const {
    Vec8 mixed{};
    add_scaled(mixed, weight, own);
    KEEL_UNROLLED (const PartialOutputs::Other& other : partials.others) {
      if (other.values != nullptr)
        add_scaled(mixed, other.weight != nullptr ? other.weight[number] : 1,
                   load<E>(other.values + number * Size + column));
    }
    store<E>(partials.result + number * Size + column, mixed);
  }

  bool writes;
  int column;
  int64_t number;  ///< In arrays of shape [tokens, heads].

 private:
  [[nodiscard]] KEEL_DEVICE bool is_listed(int choice) const { return ((listed_ >> choice) & 1) != 0; }
  [[nodiscard]] KEEL_DEVICE int partial(int choice) const { return first_partial_ + choice * group_; }

  int group_;
  int count_;
  int first_partial_;
  uint64_t listed_ = 0;
};

}  // namespace keel::kernels
