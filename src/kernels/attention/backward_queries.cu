// The gradient of the queries, along the same KeyWalk as the forward pass. Computing it apart from the keys'
// gradients repeats two products, and needs no sums in global memory.

#include "kernels/attention/key_walk.cuh"

namespace keel::kernels {
namespace {

template <typename S>
KEEL_KERNEL(S::kThreads, S::kBlocksPerSm)
backward_queries_kernel(Attention a, AttentionGradients g) {
  using Product = typename KeyWalk<S>::Product;
  const TokenRun run = find_tokens(a, S::kRows / a.group);
  if (run.count <= 0) return;

  KeyWalk<S> walk(a, run, 0);
  const Tile<S::kKeySize> queries{0};
  const Tile<S::kValueSize> d_out{queries.from_row(S::kRows).start};
  walk.load_queries(queries, a.q);
  walk.load_queries(d_out, g.d_out);
  const auto held = [&](int r) {
    return reinterpret_cast<const float2*>(g.statistics)[walk.rows().number(held_row<S::kWarps>(r))];
  };
  const float2 statistics[2] = {held(0), held(1)};
  walk.begin();

  float dq[1][S::kKeySize / 8][4] = {};
  walk.for_tiles([&](int key, Tile<S::kKeySize> keys, Tile<S::kValueSize> values) {
    float probs[1][S::kKeys / 8][4];
    float d_scores[1][S::kKeys / 8][4];
    Product::multiply_transposed(probs, queries, keys);
    Product::multiply_transposed(d_scores, d_out, values);
    Product::finish(probs, d_scores);
    walk.mask(probs, key);
    to_probabilities(probs, a.scale, [&](int r, int) { return statistics[r]; });
    to_score_gradients(d_scores, probs, [&](int r, int) { return statistics[r]; });
    Product::multiply_add(dq, d_scores, keys);
    Product::finish(dq);
  });
  write_query_gradient<S::kElement, S::kWarps>(a, walk.rows(), dq, queries, g.dq);
}

}  // namespace

void attention_backward_queries(const Attention& attention, const AttentionGradients& gradients, Stream stream) {
  with_heads<256>(attention, [&](auto heads) {
    using H = decltype(heads);
    using S = WalkShape<H, 4, 1, H::kBackwardTile, H::kKeySize + H::kValueSize>;
    launch("attention_backward_queries", backward_queries_kernel<S>, walk_grid<S>(attention), stream, attention,
           gradients);
  });
}

}  // namespace keel::kernels
