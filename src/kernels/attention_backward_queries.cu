// The gradient of the queries, along the same KeyWalk as the forward pass. Computing it apart from the keys'
// gradients repeats two products, and needs no atomics.
//
// A gate g scales the branch's probabilities, which is the same as lowering lse by log2(g). So all branches read the
// one gradient of their mixture, and delta = d_out . out is both the softmax's correction and the gate's gradient.

#include "kernels/key_walk.cuh"

namespace keel::kernels {
namespace {

template <typename S>
KEEL_KERNEL(S::kThreads, S::kBlocksPerSm) backward_queries_kernel(Attention a, AttentionGradients g, int words) {
  constexpr Element kE = S::kElement;
  using Product = typename KeyWalk<S>::Product;
  constexpr int kHeldRows = 2 * S::kPieces;
  const TokenRun run = find_tokens(a, S::kRows / a.group);
  if (run.count <= 0) return;

  KeyWalk<S> walk(a, run, words);
  const Tile<S::kKeySize> queries{0};
  const Tile<S::kValueSize> d_out{queries.from_row(S::kRows).start};
  walk.load_queries(queries, a.q);
  walk.load_queries(d_out, g.d_out);
  walk.begin();

  float lse[kHeldRows];
  float delta[kHeldRows];
  KEEL_UNROLL for (int r = 0; r < kHeldRows; ++r) {
    const int row = held_row<S::kWarps>(r);
    const int64_t number = walk.number(row);
    float sum = 0;
    KEEL_UNROLL for (int first = 0; first < S::kValueSize / 8; first += 4) {
      const int chunk = first + (lane_index() & 3);
      sum += dot(widen<kE>(shared<uint4>(d_out.at(row, chunk))), load<kE>(a.out + number * S::kValueSize + 8 * chunk));
    }
    delta[r] = lanes_sum<4>(sum);
    lse[r] = a.lse[number] - (a.gate != nullptr ? log2f(a.gate[number]) : 0);
    if (first_held_column() == 0 && walk.has_row(row)) reinterpret_cast<float2*>(g.statistics)[number] = {lse[r], delta[r]};
  }

  const float scale = a.scale * kLog2e;
  float dq[S::kPieces][S::kKeySize / 8][4] = {};
  walk.for_tiles([&](int key, Tile<S::kKeySize> keys, Tile<S::kValueSize> values) {
    float scores[S::kPieces][S::kKeys / 8][4];
    float d_weights[S::kPieces][S::kKeys / 8][4];
    Product::multiply_transposed(scores, queries, keys);
 Product::multiply_transposed(d_weights, d_out, values);
 Product::finish(scores, d_weights);
 walk.mask(scores, key);
    KEEL_UNROLL for (int r = 0; r < kHeldRows; ++r) {
      for_row(scores, r, [&](float& score, int column) {
        const float d_weight = d_weights[r / 2][column / 8][2 * (r % 2) + column % 2];
        score = fast_exp2(score * scale - lse[r]) * (d_weight - delta[r]);
      });
    }
    Product::multiply_add(dq, scores, keys);
 Product::finish(dq);
  });

  KEEL_UNROLL for (int r = 0; r < kHeldRows; ++r) for_row(dq, r, [&](float& value, int) { value *= a.scale; });
  write_rows<kE, S::kWarps>(dq, queries, [&](int row, int column, const uint4& bits) {
    if (walk.has_row(row)) store_scaled<kE>(g.dq + walk.number(row) * S::kKeySize + column, 1, widen<kE>(bits), a.accumulate);
  });
}

template <typename S>
void launch_backward_queries(const Attention& a, const AttentionGradients& g, Stream stream) {
  launch("attention_backward_queries", backward_queries_kernel<S>, walk_grid<S>(a), stream, a, g, mask_words(a));
}

}  // namespace

void attention_backward_queries(const Attention& attention, const AttentionGradients& gradients, Stream stream) {
  with_heads(attention, [&](auto heads) {
    using H = decltype(heads);
    constexpr int kQueryWidth = H::kKeySize + H::kValueSize;
    using Wide = WalkShape<H, 4, 1, H::kKeySize == 192 ? 32 : 64, kQueryWidth>;
    using Gather = WalkShape<H, 1, 1, H::kKeySize >= 128 ? 16 : 32, kQueryWidth>;
    if (should_gather<Wide>(attention)) return launch_backward_queries<Gather>(attention, gradients, stream);
    launch_backward_queries<Wide>(attention, gradients, stream);
  });
}

}  // namespace keel::kernels
