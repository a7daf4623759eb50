// The gradients of keys and values. A thread block keeps 64 keys, 16 per warp, and walks over the queries that see
// them: a range for a Band, a list for a Selection. Scores are computed transposed, keys by queries, so that they
// feed the next products from registers.
//
// Some keys have far more queries than others: every query selects block 0. Their queries are shared among several
// thread blocks, whose fp32 sums are then added in a fixed order.

#include "kernels/documents.cuh"
#include "kernels/products.cuh"

namespace keel::kernels {
namespace {

constexpr int kKeyWarps = 4;
constexpr int kKeyThreads = 32 * kKeyWarps;

/// Shared memory: keys and values, then two stages of queries, d_out, statistics and each row's last key.
template <typename H>
struct KeyShape : H {
  static constexpr int kRows = H::kKeySize == 192 ? 32 : 64;
  static constexpr int kWidth = H::kKeySize + H::kValueSize;
  static constexpr int kStages = 2 * kBlockTokens * kWidth;
  static constexpr int kStatistics = 2 * kRows * kWidth;
  static constexpr int kLastKeys = kStatistics + 8 * kRows;
  static constexpr int kStageBytes = kStatistics + 1024;  // Keeps the tiles aligned.
  static constexpr int kSharedBytes = kStages + 2 * kStageBytes;
  static_assert(kLastKeys + 4 * kRows <= kStageBytes && kSharedBytes <= kMaxSharedBytes);
};

/// 64 keys of one document and head.
struct KeyTile {
  Document document;
  int kv_head;
  int first;
  int count;  ///< Not positive if there are none.
};

KEEL_DEVICE KeyTile find_keys(const Attention& a, int slot, int kv_head) {
  const Piece piece = find_piece(a.layout.offsets, a.layout.count, kBlockTokens * a.band.stride, slot);
  const Document document = open_document(a, piece.range);
  const int first = piece.index * kBlockTokens;
  return {document, kv_head, first, first < 0 ? 0 : min(kBlockTokens, document.keys - first)};
}

struct KeyWork {
  KeyTile keys;
  int begin;  ///< Query rows, or places in the lists.
  int end;
  float* partial;  ///< Where the first key's sums go; null to write dk and dv.
  int64_t partial_stride;
};

KEEL_DEVICE KeyWork band_work(const Attention& a, const AttentionGradients& g, int width) {
  const int part = block_index() / a.kv_heads % g.parts;
  const KeyTile keys = find_keys(a, block_index() / a.kv_heads / g.parts, block_index() % a.kv_heads);
  const int begin = keys.first * a.band.stride + a.band.span - 1;
  const int64_t forgotten =
      (static_cast<int64_t>(keys.first) + keys.count - 1 + a.band.window) * a.band.stride + a.band.span - 1;
  const int64_t length = (forgotten < keys.document.length ? forgotten : keys.document.length) - begin;
  const int64_t row = static_cast<int64_t>(part) * a.key_rows + keys.document.key_row + keys.first;
  return {keys, keys.document.start + begin + static_cast<int>(length * part / g.parts),
          keys.document.start + begin + static_cast<int>(length * (part + 1) / g.parts),
          g.parts == 1 ? nullptr : g.partial + (row * a.kv_heads + keys.kv_head) * width,
          static_cast<int64_t>(a.kv_heads) * width};
}

KEEL_DEVICE KeyWork list_work(const Attention& a, const AttentionGradients& g, int slots, int width) {
  const Piece piece = find_piece(g.lists.offsets, slots * a.kv_heads, kListChunk, block_index());
  const int start = g.lists.offsets[piece.range];
  const int length = g.lists.offsets[piece.range + 1] - start;
  const int first = piece.index * kListChunk;
  if (first > 0 && first >= length) return {};
  float* partial = g.partial + static_cast<int64_t>(block_index()) * kBlockTokens * width;
  return {find_keys(a, piece.range % slots, piece.range / slots), start + first,
          start + min(length, first + kListChunk), length > kListChunk ? partial : nullptr, width};
}

template <Element E, int Size>
KEEL_DEVICE void store_sums(const Attention& a, const KeyWork& work, const float (&sums)[1][Size / 8][4], float factor,
                            uint16_t* gradient, int partial_column) {
  KEEL_UNROLL for (int r = 0; r < 2; ++r) {
    const int key = held_row<kKeyWarps>(r);
    if (key >= work.keys.count) continue;
    const int64_t row = work.keys.document.key_row + work.keys.first + key;
    KEEL_UNROLL for (int n = 0; n < Size / 8; ++n) {
      const int column = 8 * n + first_held_column();
      const float2 pair = {sums[0][n][2 * r] * factor, sums[0][n][2 * r + 1] * factor};
      if (work.partial != nullptr) {
        *reinterpret_cast<float2*>(work.partial + key * work.partial_stride + partial_column + column) = pair;
      } else {
        *reinterpret_cast<uint32_t*>(gradient + (row * a.kv_heads + work.keys.kv_head) * Size + column) = pack<E>(pair.x, pair.y);
      }
    }
  }
}

template <typename S>
KEEL_KERNEL(kKeyThreads, 2) backward_keys_kernel(Attention a, AttentionGradients g, int slots) {
  constexpr Element kE = S::kElement;
  using Product = Products<kE, kKeyWarps, S::kKeySize>;
 const int32_t* list = g.lists.queries;
  const KeyWork work = list != nullptr ? list_work(a, g, slots, S::kWidth) : band_work(a, g, S::kWidth);
  if (work.keys.count <= 0) return;
  const Document& document = work.keys.document;
  const int kv_head = work.keys.kv_head;

  const Tile<S::kKeySize> keys{0};
  const Tile<S::kValueSize> values{keys.from_row(kBlockTokens).start};
  const auto key_row = [&](int row) { return document.key_row + work.keys.first + min(row, work.keys.count - 1); };
  load_tile<kBlockTokens, kKeyThreads>(keys, work.keys.count, [&](int row) { return head_address<S::kKeySize>(a.k, key_row(row), kv_head); });
  load_tile<kBlockTokens, kKeyThreads>(values, work.keys.count, [&](int row) { return head_address<S::kValueSize>(a.v, key_row(row), kv_head); });

  // This also brings the list into the cache, from where each round's addresses then come quickly.
  for (int place = work.begin + thread_index(); list != nullptr && place < work.end; place += kKeyThreads) {
    const int token = list[place] - document.start;
    in_bounds(a, token >= 0 && token < document.length, BoundsFault::list_entry);
  }

  // Rows past the end get zeros for q, d_out and the statistics, so they add nothing.
  const GroupedRows rows(a.group);
  const int step = S::kRows / a.group;
  const auto load_queries = [&](int begin, int stage) {
    if (begin >= work.end) return;
    const int tokens = min(step, work.end - begin);
    const int valid = tokens * a.group;
    const auto token = [&](int row) {
      const int place = begin + min(rows.token(row), tokens - 1);
      if (list == nullptr) return place;
      return min(max(list[place], document.start), document.start + document.length - 1);
    };
    const auto head = [&](int row) { return kv_head * a.group + rows.head(row); };
    const Tile<S::kKeySize> queries{stage};
    load_tile<S::kRows, kKeyThreads>(queries, valid, [&](int row) { return head_address<S::kKeySize>(a.q, token(row), head(row)); });
    load_tile<S::kRows, kKeyThreads>(Tile<S::kValueSize>{queries.from_row(S::kRows).start}, valid,
                                     [&](int row) { return head_address<S::kValueSize>(g.d_out, token(row), head(row)); });
    if (const int row = thread_index(); row < S::kRows) {
      copy_async<8>(stage + S::kStatistics + 8 * row, g.statistics + 2 * head_number(a, token(row), 0, head(row)), row < valid);
      shared<int>(stage + S::kLastKeys + 4 * row) = last_key(a.band, token(row) - document.start) - work.keys.first;
      
    }
  };

  const float scale = a.scale * kLog2e;
  float dk[1][S::kKeySize / 8][4] = {};
  float dv[1][S::kValueSize / 8][4] = {};
  load_queries(work.begin, S::kStages);
  for (int begin = work.begin, stage = S::kStages; begin < work.end; begin += step) {
    const int other_stage = 2 * S::kStages + S::kStageBytes - stage;
    Product::await_tiles();
    
    const Tile<S::kKeySize> queries{stage};
    const Tile<S::kValueSize> d_out{queries.from_row(S::kRows).start};
    const auto last_key_of = [&](int row) { return shared<int>(stage + S::kLastKeys + 4 * row); };
    const auto statistics_of = [&](int piece) { return shared<float4>(stage + S::kStatistics + 8 * (8 * piece + first_held_column())); };

    float weights[1][S::kRows / 8][4];
    float d_scores[1][S::kRows / 8][4];
 Product::multiply_transposed(weights, keys, queries);
 Product::multiply_transposed(d_scores, values, d_out);
 load_queries(begin + step, other_stage);
 Product::finish(weights, d_scores);
    if (last_key_of(0) < kBlockTokens - 1 || last_key_of(S::kRows - 1) >= a.band.window) {
      KEEL_UNROLL for (int r = 0; r < 2; ++r) {
        const int key = held_row<kKeyWarps>(r);
        for_row(weights, r, [&](float& score, int column) {
          const int age = last_key_of(first_held_column() + column) - key;
          if (static_cast<unsigned>(age) >= static_cast<unsigned>(a.band.window)) score = -kInfinity;
        });
      }
    }
    KEEL_UNROLL for (int n = 0; n < S::kRows / 8; ++n) {
      const float4 pair = statistics_of(n);
      KEEL_UNROLL for (int i = 0; i < 4; ++i) {
        weights[0][n][i] = fast_exp2(weights[0][n][i] * scale - (i % 2 == 0 ? pair.x : pair.z));
        d_scores[0][n][i] = weights[0][n][i] * (d_scores[0][n][i] - (i % 2 == 0 ? pair.y : pair.w));
      }
    }
    Product::multiply_add(dv, weights, d_out);
    Product::multiply_add(dk, d_scores, queries);
    Product::finish(dv, dk);
    stage = other_stage;
  }
  wait_copies();

  store_sums<kE, S::kKeySize>(a, work, dk, a.scale, g.dk, 0);
  store_sums<kE, S::kValueSize>(a, work, dv, 1, g.dv, S::kKeySize);
}

/// Adds up the chunks of each list that had more than one.
template <Element E>
KEEL_KERNEL(256, 1) sum_chunks_kernel(Attention a, AttentionGradients g, int slots) {
  const int list = block_index();
  const int start = g.lists.offsets[list];
  const int length = g.lists.offsets[list + 1] - start;
  if (length <= kListChunk) return;
  const KeyTile keys = find_keys(a, list % slots, list / slots);
  const int width = a.key_size + a.value_size;
  const int64_t chunk_size = static_cast<int64_t>(kBlockTokens) * width;
  for (int at = 8 * thread_index(); at < keys.count * width; at += 8 * 256) {
    const float* partial = g.partial + (start / kListChunk + list) * chunk_size + at;
    Eight sum{};
    for (int done = 0; done < length; done += kListChunk, partial += chunk_size) add_scaled(sum, 1, load(partial));
    const int64_t head = static_cast<int64_t>(keys.document.key_row + keys.first + at / width) * a.kv_heads + keys.kv_head;
    const int column = at % width;
    store<E>(column < a.key_size ? g.dk + head * a.key_size + column : g.dv + head * a.value_size + column - a.key_size, sum);
  }
}

}  // namespace

void attention_backward_keys(const Attention& attention, const AttentionGradients& gradients, Stream stream) {
  with_heads(attention, [&](auto heads) {
    using S = KeyShape<decltype(heads)>;
    const bool listed = gradients.lists.queries != nullptr;
    const int slots = block_slots(attention.layout);
    const int64_t tiles = piece_count(attention.layout, kBlockTokens * attention.band.stride) * attention.kv_heads;
    const Grid grid{listed ? list_chunks(attention) : tiles * gradients.parts, kKeyThreads, S::kSharedBytes};
    launch("attention_backward_keys", backward_keys_kernel<S>, grid, stream, attention, gradients, slots);
    if (listed) launch("attention_sum_chunks", sum_chunks_kernel<S::kElement>, {tiles, 256, 0}, stream, attention, gradients, slots);
  });
}

}  // namespace keel::kernels
