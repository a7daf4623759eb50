#pragma once

// Finding a thread block's place among packed documents, and the keys that its queries see.

#include "kernels/attention/attention.hpp"
#include "kernels/common/tiles.cuh"

namespace keel::kernels {

/// The compile-time part of an Attention.
template <Element E, int KeySize, int ValueSize>
struct Heads {
  static constexpr Element kElement = E;
  static constexpr int kKeySize = KeySize;
  static constexpr int kValueSize = ValueSize;
  /// The rows of a streamed tile in the backward pass, as far as shared memory allows.
  static constexpr int kBackwardTile = KeySize == 256 ? 16 : KeySize == 192 ? 32 : 64;
};

/// The kernels that choose or follow blocks stop at a `Widest` of 192.
template <int Widest = 192, typename Action>
void with_heads(const Attention& a, const Action& action) {
  with_element(a.element, [&](auto element) {
    constexpr Element kE = decltype(element)::value;
    if (a.key_size == 32 && a.value_size == 32) return action(Heads<kE, 32, 32>{});
    if (a.key_size == 64 && a.value_size == 64) return action(Heads<kE, 64, 64>{});
    if (a.key_size == 128 && a.value_size == 128) return action(Heads<kE, 128, 128>{});
    if (a.key_size == 192 && a.value_size == 128) return action(Heads<kE, 192, 128>{});
    if constexpr (Widest == 256) {
      if (a.key_size == 256 && a.value_size == 256) return action(Heads<kE, 256, 256>{});
    }
    throw InputError("there is no attention kernel for keys of ", a.key_size, " and values of ", a.value_size);
  });
}

KEEL_DEVICE bool in_bounds(const Attention& a, bool holds, BoundsFault fault) {
  if (!holds && a.fault != nullptr) *a.fault = fault;
  return holds;
}

/// How many keys are complete once `tokens` tokens are known.
KEEL_DEVICE int complete_keys(const Band& band, int tokens) {
  if (band.stride == 1) return max(tokens - band.span + 1, 0);  // Spares the division.
  return tokens < band.span ? 0 : (tokens - band.span) / band.stride + 1;
}

/// The last key that the query at `position` sees; -1 if none.
KEEL_DEVICE int last_key(const Band& band, int position) { return complete_keys(band, position + 1) - 1; }

struct Piece {
  int range;
  int index;
};

/// Ranges offsets[r] .. offsets[r+1] are each cut into pieces of `size`. Numbering the pieces of range r from
/// offsets[r] / size + r leaves few gaps and needs no table: offsets[count] / size + count numbers cover all.
/// The piece found may lie past the end of its range.
KEEL_DEVICE Piece find_piece(const int32_t* offsets, int count, int size, int number) {
  int low = 0;
  for (int high = count; high - low > 1;) {
    const int middle = (low + high) / 2;
    if (offsets[middle] < static_cast<int64_t>(number - middle + 1) * size) {
      low = middle;
    } else {
      high = middle;
    }
  }
  return {low, number - low - offsets[low] / size};
}

inline int64_t piece_count(const Layout& layout, int size) { return layout.tokens / size + layout.count; }

struct Document {
  int start;     ///< Its first query row.
  int length;    ///< 0 if the document is out of bounds.
  int position;  ///< Of its first query.
  int key_row;   ///< Of its first key.
  int keys;
};

KEEL_DEVICE Document open_document(const Attention& a, int index) {
  const Layout& layout = a.layout;
  const int start = layout.offsets[index];
  const int end = layout.offsets[index + 1];
  const bool cached = layout.position != nullptr;
  const int position = cached ? layout.position[index * layout.position_stride] : 0;
  if (!in_bounds(a, 0 <= start && start <= end && end <= layout.tokens && end - start <= layout.longest,
                 BoundsFault::document) ||
      !in_bounds(a, !cached || (position >= 0 && position <= layout.capacity - (end - start)),
                 BoundsFault::cache_position)) {
    return {};
  }
  const int key_row = (cached ? index * layout.capacity : start) / a.band.stride;
  const int keys = complete_keys(a.band, position + end - start);
  if (!in_bounds(a, keys <= a.key_rows - key_row, BoundsFault::key_rows)) return {};
  return {start, end - start, position, key_row, keys};
}

/// Neighbouring tokens of one document.
struct TokenRun {
  int kv_head;
  int start;  ///< The first one's query row.
  int count;  ///< Not positive if the thread block has no work.
  int position;
  int key_row;
};

/// One of `runs` runs of at most `size` tokens. Late tokens have the most keys, so they come first.
KEEL_DEVICE TokenRun find_tokens(const Attention& a, int size, int number, int runs) {
  const Piece piece = find_piece(a.layout.offsets, a.layout.count, size, (runs - 1 - number) / a.kv_heads);
  const Document document = open_document(a, piece.range);
  const int first = piece.index * size;
  const int count = first < 0 ? 0 : min(size, document.length - first);
  return {number % a.kv_heads, document.start + first, count, document.position + first, document.key_row};
}

KEEL_DEVICE TokenRun find_tokens(const Attention& a, int size) {
  return find_tokens(a, size, block_index(), block_count());
}

/// The heads of a group share their keys, so a tile's rows are (token, head) pairs, heads running fastest.
/// Exact for rows below 65,536 / heads.
struct GroupedRows {
  int group;
  int reciprocal;

  KEEL_DEVICE explicit GroupedRows(int heads) : group(heads), reciprocal(65536 / heads + 1) {}
  [[nodiscard]] KEEL_DEVICE int token(int row) const { return (row * reciprocal) >> 16; }
  [[nodiscard]] KEEL_DEVICE int head(int row) const { return row - token(row) * group; }
};

/// The number of a (token, query head) pair in arrays of shape [tokens, heads].
KEEL_DEVICE int64_t head_number(const Attention& a, int token, int kv_head, int head) {
  return (static_cast<int64_t>(token) * a.kv_heads + kv_head) * a.group + head;
}

template <int Size>
KEEL_DEVICE const uint16_t* head_address(const Rows& rows, int row, int head) {
  const int column = head * Size;
  return rows.data + row * rows.stride + column;
}

/// Among those of `k` and `v`.
KEEL_DEVICE int stored_head(const Attention& a, int kv_head) { return a.sharing == 1 ? kv_head : kv_head / a.sharing; }

/// The rows of a TokenRun. Rows past its end act as its last token.
class RunRows {
 public:
  KEEL_DEVICE RunRows(const Attention& a, const TokenRun& run) : a_(a), run_(run), rows_(a.group) {}

  [[nodiscard]] KEEL_DEVICE bool has(int row) const { return row < run_.count * a_.group; }
  [[nodiscard]] KEEL_DEVICE int token(int row) const { return min(rows_.token(row), run_.count - 1); }
  [[nodiscard]] KEEL_DEVICE int last_key_of(int row) const { return last_key(a_.band, run_.position + token(row)); }

  /// In arrays of shape [tokens, heads].
  [[nodiscard]] KEEL_DEVICE int64_t number(int row) const {
    return head_number(a_, run_.start + token(row), run_.kv_head, rows_.head(row));
  }

  template <int Count, int Threads, int Size>
  KEEL_DEVICE void load(Tile<Size> tile, const Rows& source) const {
    load_tile<Count, Threads>(tile, run_.count * a_.group, [&](int row) {
      return head_address<Size>(source, run_.start + token(row), run_.kv_head * a_.group + rows_.head(row));
    });
  }

 private:
  const Attention& a_;
  TokenRun run_;
  GroupedRows rows_;
};

}  // namespace keel::kernels
