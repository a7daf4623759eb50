// The forward pass: an online softmax (Dao, "FlashAttention-2", 2023) along a KeyWalk.

#include "kernels/attention_decode.cuh"
#include "kernels/key_walk.cuh"

namespace keel::kernels {
namespace {

template <typename S>
KEEL_KERNEL(S::kThreads, S::kBlocksPerSm) forward_kernel(Attention a, uint16_t* mixed, int words) {
  constexpr Element kE = S::kElement;
  using Product = typename KeyWalk<S>::Product;
  constexpr int kHeldRows = 2 * S::kPieces;
  const TokenRun run = find_tokens(a, S::kRows / a.group);
  if (run.count <= 0) return;

  KeyWalk<S> walk(a, run, words);
  const Tile<S::kKeySize> queries{0};

  walk.load_queries(queries, a.q);
  walk.begin();

  const float scale = a.scale * kLog2e;
  float out[S::kPieces][S::kValueSize / 8][4] = {};
  float total[kHeldRows] = {};  // Each lane's share, summed at the end.
  float peak[kHeldRows];
  KEEL_UNROLL for (float& value : peak) value = -kInfinity;

  walk.for_tiles([&](int key, Tile<S::kKeySize> keys, Tile<S::kValueSize> values) {
    float scores[S::kPieces][S::kKeys / 8][4];
    Product::multiply_transposed(scores, queries, keys);
 Product::finish(scores);
    walk.mask(scores, key);
    KEEL_UNROLL for (int r = 0; r < kHeldRows; ++r) {
      float top = peak[r];
      for_row(scores, r, [&](float& score, int) { top = fmaxf(top, score); });
      top = fmaxf(top, from_lane_xor(top, 1));
      top = fmaxf(top, from_lane_xor(top, 2));
      const float shift = top == -kInfinity ? 0 : top * scale;
      const float decay = fast_exp2(peak[r] * scale - shift);
      peak[r] = top;
      total[r] *= decay;
      for_row(out, r, [&](float& value, int) { value *= decay; });
      for_row(scores, r, [&](float& score, int) { total[r] += score = fast_exp2(score * scale - shift); });
    }
    Product::multiply_add(out, scores, values);
 Product::finish(out);
  });

  KEEL_UNROLL for (int r = 0; r < kHeldRows; ++r) {
    const float sum = lanes_sum<4>(total[r]);
    const float inverse = sum == 0 ? 0 : fast_divide(1, sum);
    for_row(out, r, [&](float& value, int) { value *= inverse; });
    const int row = held_row<S::kWarps>(r);
    if (first_held_column() == 0 && walk.has_row(row)) {
      a.lse[walk.number(row)] = sum == 0 ? kInfinity : peak[r] * scale + log2f(sum);
    }
  }
  write_rows<kE, S::kWarps>(out, Tile<S::kValueSize>{queries.start}, [&](int row, int column, const uint4& bits) {
    if (!walk.has_row(row)) return;
    const int64_t number = walk.number(row);
    const int64_t at = number * S::kValueSize + column;
    *reinterpret_cast<uint4*>(a.out + at) = bits;
    if (a.gate != nullptr) store_scaled<kE>(mixed + at, a.gate[number], widen<kE>(bits), a.accumulate);
  });
}

template <typename S>
void launch_forward(const Attention& a, uint16_t* mixed, Stream stream) {
  launch("attention_forward", forward_kernel<S>, walk_grid<S>(a), stream, a, mixed, mask_words(a));
}

}  // namespace

void attention_forward(const Attention& attention, uint16_t* mixed, Stream stream) {
  with_heads(attention, [&](auto heads) {
    using H = decltype(heads);
    using Wide = WalkShape<H, 4, H::kKeySize <= 64 ? 1 : 2, H::kKeySize == 192 ? 32 : 64, H::kKeySize>;
    using Gather = WalkShape<H, 1, 1, 32, H::kKeySize>;
    if (attention.layout.longest == 1) return launch_decode<H>(attention, mixed, stream);
    if (should_gather<Wide>(attention)) return launch_forward<Gather>(attention, mixed, stream);
    launch_forward<Wide>(attention, mixed, stream);
  });
}

}  // namespace keel::kernels
