#include "kernels/attention/short.hpp"
#include "kernels/attention/softmax.cuh"
#include "kernels/common/products.cuh"

namespace keel::kernels {
namespace {

/// Shared memory: queries, room for results, keys and values; in the backward pass also d_out, the probabilities
/// and the scores' gradient.
template <Element E, int Size, int Keys, bool Backward>
struct ShortShape {
  static constexpr Element kElement = E;
  static constexpr int kSize = Size;
  static constexpr int kKeys = Keys;
  static constexpr bool kBackward = Backward;
  static constexpr int kSharedBytes = 2 * Size * (2 * 64 + 2 * Keys) + (Backward ? 128 * Size + 4 * 64 * Keys : 0);
};

template <typename S>
KEEL_KERNEL(128, 3)
short_attention_kernel(ShortAttention a) {
  constexpr Element kE = S::kElement;
  constexpr int kSize = S::kSize;
  constexpr int kPieces = S::kKeys / 8;
  using Product = WarpProducts<kE, 4>;
  const int sequence = block_index() / a.heads;
  const int head = block_index() % a.heads;
  const Tile<kSize> queries{0};
  const Tile<kSize> scratch = queries.from_row(64);
  const Tile<kSize> keys = scratch.from_row(64);
  const Tile<kSize> values = keys.from_row(S::kKeys);
  const Tile<kSize> d_out = values.from_row(S::kKeys);
  const auto rows_in = [&](const Rows& source, int count) {
    return [&, count](int row) { return head_address<kSize>(source, sequence * count + min(row, count - 1), head); };
  };
  await_previous_kernel();
  load_tile<64, 128>(queries, a.queries, rows_in(a.q, a.queries));
  load_tile<S::kKeys, 128>(keys, a.keys, rows_in(a.k, a.keys));
  load_tile<S::kKeys, 128>(values, a.keys, rows_in(a.v, a.keys));
  if constexpr (S::kBackward) load_tile<64, 128>(d_out, a.queries, rows_in(a.d_out, a.queries));
  uint32_t seen[S::kKeys / 32];
  KEEL_UNROLLED (int word = 0; word < S::kKeys / 32; ++word) {
    const int key = 32 * word + lane_index();
    seen[word] =
        ballot(key < a.keys && (a.key_mask == nullptr || a.key_mask[sequence * a.keys + key])) >> first_held_column();
  }
  Product::await_tiles();

  // A warp without queries has nothing to add, but must leave zeros for the others.
  const float scale = 1 / sqrtf(kSize);
  const bool has_queries = 16 * warp_index() < a.queries;
  float probs[1][kPieces][4] = {};
  if (has_queries) {
    Product::multiply_transposed(probs, queries, keys);
    KEEL_UNROLLED (int r = 0; r < 2; ++r)
      for_row(probs, r, [&](float& score, int column) {
        score = (seen[column / 32] >> column % 32 & 1) != 0 ? score : -kInfinity;
      });
    if (a.window > 0) mask_keys(probs, {held_row<4>(0), held_row<4>(1)}, a.window);
    OnlineSoftmax<1> softmax(scale);
    softmax.exponentiate(probs);
    KEEL_UNROLLED (int r = 0; r < 2; ++r) softmax.finish_row(probs, r);
  }

  float sums[1][kSize / 8][4] = {};
  const auto write = [&](const Rows& result, int count, int first_row) {
    write_rows<kE, 4>(sums, scratch, [&](int row, int column, const uint4& bits) {
      uint16_t* start = result.data + (int64_t{sequence} * count + row - first_row) * result.stride;
      if (row - first_row < count) *reinterpret_cast<uint4*>(start + (head * kSize + column)) = bits;
    });
    sync_warp();
  };
  if constexpr (!S::kBackward) {
    if (!has_queries) return;
    Product::multiply_add(sums, probs, values);
    write(a.out, a.queries, 0);
  } else {
    float d_scores[1][kPieces][4] = {};
    if (has_queries) {
      Product::multiply_transposed(d_scores, d_out, values);
      float delta[2] = {};
      KEEL_UNROLLED (int i = 0; i < 4 * kPieces; ++i)
        delta[i % 4 / 2] += probs[0][i / 4][i % 4] * d_scores[0][i / 4][i % 4];
      KEEL_UNROLLED (float& sum : delta) sum = lanes_sum<4>(sum);
      to_score_gradients(d_scores, probs, [&](int r, int) { return float2{0, delta[r]}; });
      KEEL_UNROLLED (int r = 0; r < 2; ++r) for_row(d_scores, r, [&](float& value, int) { value *= scale; });
      Product::multiply_add(sums, d_scores, keys);
    }
    // Of the probabilities' and the gradient's columns, end to end, each 64 make a tile, and each 16 a warp's keys.
    const auto tile = [&](int index) { return Tile<64>{d_out.from_row(64).start}.from_row(64 * index); };
    KEEL_UNROLLED (int index = 0; index < S::kKeys / 32; ++index) {
      float part[1][8][4];
      KEEL_UNROLLED (int i = 0; i < 32; ++i) {
        const int piece = 8 * index + i / 4;
        part[0][i / 4][i % 4] = (piece < kPieces ? probs : d_scores)[0][piece % kPieces][i % 4];
      }
      store_tile<kE, 4>(tile(index), part);
    }
    if (has_queries) write(a.dq, a.queries, 0);
    Product::sync_tiles();
    for (int index = 0; index < S::kKeys / 32; ++index) {
      const int column = 64 * index + 16 * warp_index();
      if (column % S::kKeys >= a.keys) continue;
      const bool has_dv = column < S::kKeys;
      Product::multiply_left_transposed(sums, tile(index), has_dv ? d_out : queries, 0);
      write(has_dv ? a.dv : a.dk, a.keys, has_dv ? 0 : S::kKeys % 64);
    }
  }
}

template <Element E, int Size, int Keys>
void launch_short(const ShortAttention& a, Stream stream) {
  const auto run = [&](auto shape) {
    using S = decltype(shape);
    launch(
        "short_attention", short_attention_kernel<S>,
        {.blocks = int64_t{a.batch} * a.heads, .threads = 128, .shared_bytes = S::kSharedBytes, .starts_early = true},
        stream, a);
  };
  a.d_out.data != nullptr ? run(ShortShape<E, Size, Keys, true>{}) : run(ShortShape<E, Size, Keys, false>{});
}

}  // namespace

void short_attention(const ShortAttention& problem, Stream stream) {
  with_element(problem.element, [&](auto element) {
    constexpr Element kE = decltype(element)::value;
    if (problem.size == 32)
      return (problem.keys <= 32 ? launch_short<kE, 32, 32> : launch_short<kE, 32, 64>)(problem, stream);
    (problem.keys <= 32 ? launch_short<kE, 64, 32> : launch_short<kE, 64, 64>)(problem, stream);
  });
}

}  // namespace keel::kernels
