// The forward pass, as in FlashAttention-2: an online softmax along a KeyWalk.

#include "kernels/attention/decode.cuh"
#include "kernels/attention/hopper_pipeline.cuh"
#include "kernels/attention/key_walk.cuh"

namespace keel::kernels {
namespace {

template <typename S>
KEEL_KERNEL(S::kThreads, S::kBlocksPerSm)
forward_kernel(Attention a, uint16_t* mixed, int words) {
  using Product = typename KeyWalk<S>::Product;
  const TokenRun run = find_tokens(a, S::kRows / a.group);
  if (run.count <= 0) return;

  KeyWalk<S> walk(a, run, words);
  const Tile<S::kKeySize> queries{0};
  walk.load_queries(queries, a.q);
  walk.begin();

  OnlineSoftmax<S::kPieces> softmax(a.scale);
  float out[S::kPieces][S::kValueSize / 8][4] = {};
  walk.for_tiles([&](int key, Tile<S::kKeySize> keys, Tile<S::kValueSize> values) {
    float scores[S::kPieces][S::kKeys / 8][4];
    Product::multiply_transposed(scores, queries, keys);
    Product::finish(scores);
    walk.mask(scores, key);
    softmax.exponentiate(scores);
    softmax.rescale(out);
    Product::multiply_add(out, scores, values);
    Product::finish(out);
  });
  write_output<S::kElement, S::kWarps>(a, walk.rows(), softmax, out, Tile<S::kValueSize>{queries.start}, mixed);
}

template <typename S>
void launch_forward(const Attention& a, uint16_t* mixed, Stream stream) {
  launch("attention_forward", forward_kernel<S>, walk_grid<S>(a), stream, a, mixed, mask_words(a));
}

}  // namespace

bool outruns_cudnn(int key_size, int64_t keys) {
  return hopper::takes_heads(key_size) && keys >= int64_t{hopper::kKeysToFillABlock} * device_info().multiprocessors;
}

bool draws_runs(const Attention& attention) { return hopper::takes(attention); }

void attention_forward(const Attention& attention, uint16_t* mixed, Stream stream) {
  if (hopper::takes(attention)) return hopper::attention_forward(attention, mixed, stream);
  with_heads<256>(attention, [&](auto heads) {
    using H = decltype(heads);
    using Wide =
        WalkShape<H, 4, H::kKeySize <= 64 || H::kKeySize == 256 ? 1 : 2, H::kKeySize >= 192 ? 32 : 64, H::kKeySize>;
    using Gather = WalkShape<H, 1, 1, 32, H::kKeySize>;
    if (attention.layout.longest == 1) return launch_decode<H>(attention, mixed, stream);
    if constexpr (H::kKeySize < 256) {
      if (should_gather<Wide>(attention)) return launch_forward<Gather>(attention, mixed, stream);
    }
    launch_forward<Wide>(attention, mixed, stream);
  });
}

}  // namespace keel::kernels
