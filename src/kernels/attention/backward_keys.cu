// The gradients of a Band's keys and values, 64 keys to a thread block.

#include "kernels/attention/hopper_pipeline.cuh"
#include "kernels/attention/key_tiles.cuh"
#include "kernels/attention/key_walk.cuh"

namespace keel::kernels {
namespace {

/// Shared memory: keys and values, then two stages of queries, d_out, statistics and each row's last key.
template <typename H>
struct KeyShape : H {
  static constexpr int kRows = H::kBackwardTile;
  static constexpr int kWidth = H::kKeySize + H::kValueSize;
  static constexpr int kStages = 128 * kWidth;
  static constexpr int kStatistics = 2 * kRows * kWidth;
  static constexpr int kLastKeys = kStatistics + 8 * kRows;
  static constexpr int kStageBytes = kStatistics + 1024;  // Keeps the tiles aligned.
  static constexpr int kSharedBytes = kStages + 2 * kStageBytes;
  static_assert(kLastKeys + 4 * kRows <= kStageBytes && kSharedBytes <= kMaxSharedBytes);
};

template <typename S, KeyGradients Which>
KEEL_KERNEL(128, 2)
backward_keys_kernel(Attention a, AttentionGradients g, int slots) {
  using Product = Products<S::kElement, 4, S::kKeySize>;
  const BandWork work(a, g, slots, S::kRows);
  if (work.rounds == 0) return;
  const Tile<S::kKeySize> keys{0};
  const Tile<S::kValueSize> values{keys.from_row(64).start};
  load_key_tile<S>(a, work.keys);

  // Rows past the end get zeros for q, d_out and the statistics, so they add nothing.
  const auto stage_of = [](int round) { return S::kStages + (round & 1) * S::kStageBytes; };
  const auto load_queries = [&](int round) {
    if (round >= work.rounds) return;
    const RunRows rows(a, work.tokens(round));
    const Tile<S::kKeySize> queries{stage_of(round)};
    rows.load<S::kRows, 128>(queries, a.q);
    rows.load<S::kRows, 128>(Tile<S::kValueSize>{queries.from_row(S::kRows).start}, g.d_out);
    if (const int row = thread_index(); row < S::kRows) {
      copy_async<8>(queries.start + S::kStatistics + 8 * row, g.statistics + 2 * rows.number(row), rows.has(row));
      shared<int>(queries.start + S::kLastKeys + 4 * row) = rows.last_key_of(row) - work.keys.first;
    }
  };

  float dk[1][S::kKeySize / 8][4] = {};
  float dv[1][S::kValueSize / 8][4] = {};
  load_queries(0);
  for (int round = 0; round < work.rounds; ++round) {
    Product::await_tiles();
    const Tile<S::kKeySize> queries{stage_of(round)};
    const Tile<S::kValueSize> d_out{queries.from_row(S::kRows).start};
    const RowStatistics statistics{queries.start + S::kStatistics};
    const auto last_key_of = [&](int row) { return shared<int>(queries.start + S::kLastKeys + 4 * row); };

    float probs[1][S::kRows / 8][4];
    float d_scores[1][S::kRows / 8][4];
    Product::multiply_transposed(probs, keys, queries);
    if constexpr (Which != KeyGradients::values) Product::multiply_transposed(d_scores, values, d_out);
    load_queries(round + 1);
    Product::finish(probs, d_scores);
    if (last_key_of(0) < 63 || last_key_of(S::kRows - 1) >= a.band.window)
      mask_queries(probs, a.band.window, last_key_of);
    to_probabilities(probs, a.scale, statistics);
    if constexpr (Which != KeyGradients::values) to_score_gradients(d_scores, probs, statistics);
    if constexpr (Which != KeyGradients::keys) Product::multiply_add(dv, probs, d_out);
    if constexpr (Which != KeyGradients::values) Product::multiply_add(dk, d_scores, queries);
    Product::finish(dv, dk);
  }
  write_key_gradients<S::kElement, Which>(a, g, work.keys, work.part, dk, dv);
}

constexpr int kSummedKeys = 4;

/// Adds up, in order, the parts whose queries see a key.
template <Element E>
KEEL_KERNEL(128, 1)
sum_parts_kernel(Attention a, AttentionGradients g) {
  const KeyTile keys = find_keys(a, kSummedKeys, block_index() / a.kv_heads, block_index() % a.kv_heads);
  const int width = a.key_size + a.value_size;
  for (int at = 8 * thread_index(); at < keys.count * width; at += 8 * 128) {
    const int key = at / width;
    const int column = at % width;
    const int64_t head = static_cast<int64_t>(keys.row(key)) * a.kv_heads + keys.kv_head;
    const int first_part = ((keys.first + key) * a.band.stride + a.band.span - 1) / g.part_tokens;
    Vec8 sum{};
    for (int64_t part = first_part; part * g.part_tokens < keys.document.length; ++part) {
      add_scaled(sum, 1, load(g.partial + (part * a.key_rows * a.kv_heads + head) * width + column));
    }
    store<E>(column < a.key_size ? g.dk + head * a.key_size + column : g.dv + head * a.value_size + column - a.key_size,
             sum);
  }
}

}  // namespace

int64_t summed_query_tiles(const Attention& a) {
  return hopper::takes(a) ? piece_count(a.layout, query_tile_tokens(a.group)) * a.kv_heads : 0;
}

void attention_backward(const Attention& a, const AttentionGradients& g, Stream stream) {
  with_heads<256>(a, [&](auto heads) {
    using S = KeyShape<decltype(heads)>;
    if (hopper::takes(a)) {
      hopper::attention_backward(a, g, stream);
    } else {
      attention_backward_queries(a, g, stream);
      const int slots = key_slots(a, 64);
      const Grid grid{int64_t{slots} * a.kv_heads * g.parts, 128, S::kSharedBytes};
      const auto run = [&](auto kernel) { launch("attention_backward_keys", kernel, grid, stream, a, g, slots); };
      if constexpr (S::kKeySize == 256) {  // Both sums together would take all of a thread's registers.
        run(backward_keys_kernel<S, KeyGradients::keys>);
        run(backward_keys_kernel<S, KeyGradients::values>);
      } else {
        run(backward_keys_kernel<S, KeyGradients::both>);
      }
    }
    if (g.parts == 1) return;
    launch("attention_sum_parts", sum_parts_kernel<S::kElement>,
           {int64_t{key_slots(a, kSummedKeys)} * a.kv_heads, 128, 0}, stream, a, g);
  });
}

}  // namespace keel::kernels
