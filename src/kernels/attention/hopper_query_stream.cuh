#pragma once

// What feeds Hopper's backward pass: the pieces of work, and the tiles of queries that each of them visits.
// The kernel is persistent. Its blocks draw numbered pieces, each 128 keys of one head and one part of their queries.

#include "kernels/attention/hopper_pipeline.cuh"
#include "kernels/attention/key_tiles.cuh"

namespace keel::kernels::hopper {

inline constexpr int kHeldKeys = 128;

/// A document's queries are cut into tiles of 64 (token, head) pairs, which a piece of work visits one a round, from
/// the last to the first. Under a window it may begin in between and wrap round.
struct KeyWork {
  KeyTile keys;
  int part;
  int first_tile;
  int rounds;  ///< Not positive when no work is left.
  int rounds_to_wrap;
  int opened_from;   ///< No earlier keys add to the dQ of the tiles from here on,
  int closed_below;  ///< and no later ones to that of the tiles before this.
  int first_sum;     ///< The number of tile 0 among all tiles of all heads.

  [[nodiscard]] KEEL_DEVICE int tile(int round) const {
    return first_tile + rounds_to_wrap - 1 - round + (round < rounds_to_wrap ? 0 : rounds);
  }
  [[nodiscard]] KEEL_DEVICE int turn() const { return keys.first / kHeldKeys; }

  [[nodiscard]] KEEL_DEVICE TokenRun tokens(const Attention& a, int tile) const {
    const int step = query_tile_tokens(a.group);
    const Document& document = keys.document;
    return {keys.kv_head, document.start + tile * step, min(step, document.length - tile * step), tile * step,
            document.key_row};
  }
};

/// Documents come one after the other, so that their queries stay in the cache. But the last one's first keys, which
/// visit the most queries, would then end long after all others. So the last few documents take turns, if all are
/// alike.
KEEL_DEVICE Piece find_key_piece(const Attention& a, int number) {
  const Layout& layout = a.layout;
  if (a.band.stride > 1 || a.band.window < layout.longest || int64_t{layout.count} * layout.longest != layout.tokens)
    return find_piece(layout.offsets, layout.count, kHeldKeys * a.band.stride, number);
  const int pieces = (layout.longest - 1) / kHeldKeys + 1;
  const int last = min(layout.count, (kKeysToFillABlock * block_count() / a.kv_heads) / layout.longest + 1);
  const int into_last = number - (layout.count - last) * pieces;
  if (into_last < 0) return {number / pieces, number % pieces};
  return {layout.count - 1 - into_last % last, into_last / last};
}

/// Earlier keys have lower numbers. A document's first keys visit all its queries, be they none or out of sight.
KEEL_DEVICE KeyWork find_work(const Attention& a, const AttentionGradients& g, int slots, int number) {
  const Band& band = a.band;
  const int kv_head = number % a.kv_heads;
  const int part = g.parts - 1 - number / a.kv_heads / slots;
  const Piece piece = find_key_piece(a, number / a.kv_heads % slots);
  const Document document = open_document(a, piece.range);
  const int first = piece.index * kHeldKeys;
  const int step = query_tile_tokens(a.group);
  const auto first_query = [&](int key) { return key * band.stride + band.span - 1; };
  const auto tiles_that_see_before = [&](int key) {
    const int64_t end = (int64_t{key} - 1 + band.window) * band.stride + band.span - 1;
    return ((end < document.length ? static_cast<int>(end) : document.length) + step - 1) / step;
  };
  const int tiles = (document.length + step - 1) / step;
  const int part_tiles = (g.part_tokens + step - 1) / step;
  const bool exists = first == 0 || (first > 0 && first < document.keys);
  const int first_tile = max(first == 0 ? 0 : first_query(first) / step, part * part_tiles);
  const int rounds = exists ? min(tiles_that_see_before(first + kHeldKeys), (part + 1) * part_tiles) - first_tile : 0;
  // Neighbours under a window begin at a common multiple of their range's length. So they reach a tile at about the
  // same time, and all but one find it in the cache. They then wait for each other's dQ, which costs small groups and
  // narrow heads more than the cache saves them.
  const bool wraps = a.key_size > 64 && a.group > 2;
  const int period = (band.window + kHeldKeys + step - 1) / step;
  return {{document, kv_head, first, min(kHeldKeys, document.keys - first)},
          part,
          first_tile,
          rounds,
          wraps ? min(period - first_tile % period, rounds) : rounds,
          first == 0 ? 0 : tiles_that_see_before(first),
          first + kHeldKeys < document.keys ? first_query(first + kHeldKeys) / step : tiles,
          kv_head * (a.layout.tokens / step + a.layout.count) + document.start / step + piece.range};
}

/// One figure of each query of a tile, in the order in which a lane reads its four at once.
struct QueryFigures {
  int start;

  [[nodiscard]] KEEL_DEVICE float& of_row(int row) const {
    return shared<float>(start + 4 * ((row & 49) | (row & 6) << 1 | (row & 8) >> 2));
  }

  /// `column` counts from the lane's first.
  [[nodiscard]] KEEL_DEVICE float held(int column) const {
    const float4 four = shared<float4>(start + 4 * (column & 48) + 8 * first_held_column());
    return (column & 8) == 0 ? (column % 2 == 0 ? four.x : four.y) : (column % 2 == 0 ? four.z : four.w);
  }
};

template <typename T>
struct QueryStream {
  using Keys = Panels<kHeldKeys, T::kSize>;
  using Queries = Panels<64, T::kSize>;
  static constexpr int kDepth = T::kSize == 64 ? 6 : 3;
  using Stages = Pipeline<kDepth, true>;
  using Works = Pipeline<2, true>;

  // Shared memory. The kernel's own tiles lie between the stages and the figures, and its own barriers at the end.
  static constexpr int kOwnTiles = 2 * Keys::kBytes + kDepth * 2 * Queries::kBytes;
  static constexpr int kFigures = kOwnTiles + 2 * Panels<kHeldKeys, 64>::kBytes + 4 * 64 * T::kSize;
  static constexpr int kWorks = kFigures + kDepth * 768;
  static constexpr int kBarriers = kWorks + 2 * 64;
  static constexpr int kOwnBarriers = kBarriers + Pipeline<1>::kBytes + Works::kBytes + Stages::kBytes;
  static_assert(sizeof(KeyWork) <= 64);

  static KEEL_DEVICE Pipeline<1> key_pipe() { return {kBarriers}; }
  static KEEL_DEVICE Works work_pipe() { return {kBarriers + Pipeline<1>::kBytes}; }
  static KEEL_DEVICE Stages query_pipe() { return {work_pipe().start + Works::kBytes}; }

  static KEEL_DEVICE Keys keys() { return {0}; }
  static KEEL_DEVICE Keys values() { return {Keys::kBytes}; }
  static KEEL_DEVICE Queries queries(unsigned use) {
    return {2 * Keys::kBytes + 2 * Queries::kBytes * Stages::slot(use)};
  }
  static KEEL_DEVICE Queries d_out(unsigned use) { return {queries(use).start + Queries::kBytes}; }
  static KEEL_DEVICE QueryFigures lse(unsigned use) { return {kFigures + 768 * Stages::slot(use)}; }
  static KEEL_DEVICE QueryFigures delta(unsigned use) { return {lse(use).start + 256}; }
  static KEEL_DEVICE int& last_key_of(unsigned use, int row) { return shared<int>(lse(use).start + 512 + 4 * row); }
  static KEEL_DEVICE KeyWork& work(unsigned count) {
    return *reinterpret_cast<KeyWork*>(&shared<int>(kWorks + 64 * Works::slot(count)));
  }

  /// By the whole block.
  static KEEL_DEVICE void init(const Attention& a) {
    if (thread_index() == 0) {
      key_pipe().init(T::kWarps);
      work_pipe().init(T::kThreads / 32 - 1);
      query_pipe().init(T::kWarps);
    }
    // Rows that the group does not fill are never copied to.
    for (int row = query_tile_tokens(a.group) * a.group + warp_index(); row < 64; row += T::kThreads / 32) {
      for (int use = 0; use < kDepth && lane_index() < T::kSize / 4; ++use)
        shared<uint4>(queries(use).at(row, lane_index())) = {};
    }
  }

  /// Every warp but the one that draws the work calls `visit(work, count)` for each piece.
  template <typename Visit>
  static KEEL_DEVICE void for_work(const Visit& visit) {
    for (unsigned count = 0;; ++count) {
      work_pipe().wait_full(count);
      const KeyWork& own = work(count);
      if (own.rounds <= 0) return;
      visit(own, count);
      work_pipe().release(count);
    }
  }

  /// The next piece is drawn only when this one is about to end, since later keys may have to wait for it.
  static KEEL_DEVICE void draw_work(const Attention& a, const TensorMaps& maps, const AttentionGradients& g,
                                    int slots) {
    unsigned use = 0;
    for (unsigned count = 0;; ++count) {
      work_pipe().wait_empty(count);
      KeyWork& own = work(count);
      if (lane_index() == 0) {
        do {
          const int number = atomic_add(g.turns[0], 1);
          if (number >= slots * a.kv_heads * g.parts) {
            own.rounds = 0;
            break;
          }
          own = find_work(a, g, slots, number);
        } while (own.rounds <= 0);
      }
      work_pipe().publish(count);
      if (own.rounds <= 0) return;
      for (int round = 0; round < own.rounds; ++round) load_queries(a, maps, g, own, own.tile(round), use++);
    }
  }

  static KEEL_DEVICE void load_keys(const TensorMaps& maps) {
    for_work([&](const KeyWork& own, unsigned count) {
      key_pipe().wait_empty(count);
      key_pipe().fill(count, 2 * Keys::kBytes, [&](int barrier) {
        keys().load(maps.k, own.keys.row(0), own.keys.kv_head, barrier);
        values().load(maps.v, own.keys.row(0), own.keys.kv_head, barrier);
      });
    });
  }

 private:
  /// TMA also loads tokens past the end. An infinite lse gives them no weight.
  static KEEL_DEVICE void load_queries(const Attention& a, const TensorMaps& maps, const AttentionGradients& g,
                                       const KeyWork& own, int tile, unsigned use) {
    const TokenRun tokens = own.tokens(a, tile);
    const RunRows rows(a, tokens);
    float2 statistics[2];
    KEEL_UNROLLED (int i = 0; i < 2; ++i) {
      const int row = 32 * i + lane_index();
      statistics[i] =
          rows.has(row) ? reinterpret_cast<const float2*>(g.statistics)[rows.number(row)] : float2{kInfinity, 0};
    }
    query_pipe().wait_empty(use);
    KEEL_UNROLLED (int i = 0; i < 2; ++i) {
      const int row = 32 * i + lane_index();
      lse(use).of_row(row) = statistics[i].x;
      delta(use).of_row(row) = statistics[i].y;
      last_key_of(use, row) = rows.last_key_of(row) - own.keys.first;
    }
    query_pipe().fill(use, 4 * T::kSize * query_tile_tokens(a.group) * a.group, [&](int barrier) {
      queries(use).load(maps.q, tokens.start, tokens.kv_head * a.group, barrier);
      d_out(use).load(maps.d_out, tokens.start, tokens.kv_head * a.group, barrier);
    });
  }
};

}  // namespace keel::kernels::hopper
