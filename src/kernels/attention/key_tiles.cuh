#pragma once

// Common parts of the key-major kernels. A thread block holds 16 keys per warp and visits the queries that see them.
// Its scores are transposed, keys by queries, so that they feed the products for dK and dV from registers.

#include "kernels/attention/softmax.cuh"

namespace keel::kernels {

/// Neighbouring keys of one document and head.
struct KeyTile {
  Document document;
  int kv_head;
  int first;
  int count;  ///< Not positive if there are none.

  [[nodiscard]] KEEL_DEVICE int row(int key) const { return document.key_row + first + key; }
};

inline int key_slots(const Attention& a, int size) {
  return static_cast<int>(piece_count(a.layout, size * a.band.stride));
}

KEEL_DEVICE KeyTile find_keys(const Attention& a, int size, int slot, int kv_head) {
  const Piece piece = find_piece(a.layout.offsets, a.layout.count, size * a.band.stride, slot);
  const Document document = open_document(a, piece.range);
  const int first = piece.index * size;
  return {document, kv_head, first, first < 0 ? 0 : min(size, document.keys - first)};
}

/// Starts loading 64 keys to the start of shared memory, and their values after them.
template <typename H>
KEEL_DEVICE void load_key_tile(const Attention& a, const KeyTile& keys) {
  const auto row = [&](int key) { return keys.row(min(key, keys.count - 1)); };
  const int head = stored_head(a, keys.kv_head);
  load_tile<64, 128>(Tile<H::kKeySize>{0}, keys.count,
                     [&](int key) { return head_address<H::kKeySize>(a.k, row(key), head); });
  load_tile<64, 128>(Tile<H::kValueSize>{128 * H::kKeySize}, keys.count,
                     [&](int key) { return head_address<H::kValueSize>(a.v, row(key), head); });
}

/// The queries of a Band that a thread block pairs with its keys, in rounds of `step` tokens.
struct BandWork {
  /// Of 64 keys, of which there are `slots` tiles per head.
  KEEL_DEVICE BandWork(const Attention& a, const AttentionGradients& g, int slots, int query_rows)
      : keys(find_keys(a, 64, block_index() % slots, block_index() / slots % a.kv_heads)),
        part(g.parts - 1 - block_index() / slots / a.kv_heads),
        step(query_rows / a.group) {
    const int64_t past_last_query =
        (static_cast<int64_t>(keys.first) + keys.count - 1 + a.band.window) * a.band.stride + a.band.span - 1;
    const int first_query = keys.first * a.band.stride + a.band.span - 1;
    begin = max(first_query, part * g.part_tokens);
    end = min(past_last_query < keys.document.length ? static_cast<int>(past_last_query) : keys.document.length,
              (part + 1) * g.part_tokens);
    rounds = keys.count <= 0 ? 0 : (max(end - begin, 0) + step - 1) / step;
    // Under a window, neighbouring blocks read the same queries. They all begin at a multiple of the range's length and
    // wrap round, so they read them at the same time, and all but one find them in the cache.
    const int period = a.band.window + 64;
    const int skipped = (period - first_query % period) % period / step;
    first_round = g.parts == 1 && skipped < rounds ? skipped : 0;
  }

  [[nodiscard]] KEEL_DEVICE TokenRun tokens(int round) const {
    const int position = begin + step * (round + first_round - (round + first_round >= rounds ? rounds : 0));
    return {keys.kv_head, keys.document.start + position, min(step, end - position), position, keys.document.key_row};
  }

  KeyTile keys;
  int part;
  int step;
  int begin;
  int end;
  int rounds;
  int first_round;
};

/// In shared memory beside a tile of queries: each row's {lse, delta}.
struct RowStatistics {
  int start;

  KEEL_DEVICE float2 operator()(int /*r*/, int column) const {
    const float4 pair = shared<float4>(start + 8 * (first_held_column() + (column & ~1)));
    return column % 2 == 0 ? float2{pair.x, pair.y} : float2{pair.z, pair.w};
  }
};

/// Sets to -inf the scores of queries that do not see the key. `last_key(row)` counts from the block's first key.
template <int N, typename LastKey>
KEEL_DEVICE void mask_queries(float (&scores)[1][N][4], int window, const LastKey& last_key) {
  KEEL_UNROLLED (int r = 0; r < 2; ++r) {
    const int key = held_row<4>(r);
    for_row(scores, r, [&](float& score, int column) {
      if (static_cast<unsigned>(last_key(first_held_column() + column) - key) >= static_cast<unsigned>(window))
        score = -kInfinity;
    });
  }
}

/// Calls `store(head, column, pair)` for the lane's values. `head` is a row of [key rows * kv heads, Size].
template <int N, typename Store>
KEEL_DEVICE void for_key_pairs(const Attention& a, const KeyTile& keys, const float (&sums)[1][N][4], float factor,
                               const Store& store) {
  KEEL_UNROLLED (int r = 0; r < 2; ++r) {
    const int key = held_row<4>(r);
    if (key >= keys.count) continue;
    const int64_t head = static_cast<int64_t>(keys.row(key)) * a.kv_heads + keys.kv_head;
    KEEL_UNROLLED (int n = 0; n < N; ++n)
      store(head, 8 * n + first_held_column(), float2{sums[0][n][2 * r] * factor, sums[0][n][2 * r + 1] * factor});
  }
}

enum class KeyGradients { both, keys, values };

/// Writes dk and dv or, with several parts, this part's partial sums of them.
template <Element E, KeyGradients Which = KeyGradients::both, int KeyPieces, int ValuePieces>
KEEL_DEVICE void write_key_gradients(const Attention& a, const AttentionGradients& g, const KeyTile& keys, int part,
                                     const float (&dk)[1][KeyPieces][4], const float (&dv)[1][ValuePieces][4]) {
  const auto write = [&](const auto& sums, float factor, uint16_t* gradient, int size, int first_column) {
    if (g.parts == 1) {
      KEEL_UNROLLED (int r = 0; r < 2; ++r) {
        const int key = held_row<4>(r);
        const int64_t head = static_cast<int64_t>(keys.row(key)) * a.kv_heads + keys.kv_head;
        write_row<E>(gradient + head * size, key < keys.count, sums[0], r, factor);
      }
      return;
    }
    for_key_pairs(a, keys, sums, factor, [&](int64_t head, int column, float2 pair) {
      const int64_t row = static_cast<int64_t>(part) * a.key_rows * a.kv_heads + head;
      *reinterpret_cast<float2*>(g.partial + row * 8 * (KeyPieces + ValuePieces) + first_column + column) = pair;
    });
  };
  if constexpr (Which != KeyGradients::values) write(dk, a.scale, g.dk, 8 * KeyPieces, 0);
  if constexpr (Which != KeyGradients::keys) write(dv, 1, g.dv, 8 * ValuePieces, 8 * KeyPieces);
}

}  // namespace keel::kernels
