#include "kernels/attention/hopper_key_walk.cuh"

namespace keel::kernels::hopper {
namespace {

template <typename T>
KEEL_DEVICE void compute_outputs(const Attention& a, KeyWalk<T>& walk, uint16_t* mixed) {
  using Walk = KeyWalk<T>;
  using Keys = typename Walk::Keys;
  constexpr Element kE = T::kElement;
  for (Run run = walk.next_run(); run.tokens.count > 0; run = walk.next_run()) {
    typename Walk::Fragments q;
    Walk::read_queries(q);
    OnlineSoftmax<1> softmax(a.scale);
    float out[1][T::kSize / 8][4] = {};
    float scores[1][8][4];
    uint32_t probs[1][4][4];
    walk.walk(
        run, [&](Keys keys, Keys) { start_transposed<kE>(scores, [&](int k) -> auto& { return q[k / 16]; }, keys); },
        [&](auto pending, const auto& mask) {
          wgmma_wait<decltype(pending)::value>();
          fence_operand(scores);
          mask(scores);
          softmax.exponentiate(scores);
          fence_operand(scores);
        },
        [&] {
          fence_operand(out);
          softmax.rescale(out);
          to_fragments<kE>(probs, scores);
        },
        [&](Keys, Keys values) { start_sum<kE>(out, probs, values); });
    fence_operand(out);
    write_output<kE, T::kWarps>(a, RunRows(a, run.tokens), softmax, out, Tile<T::kSize>{Walk::kScratch}, mixed);
  }
}

template <typename T>
KEEL_KERNEL(T::kThreads, 1)
hopper_forward_kernel(Attention a, KEEL_GRID_CONSTANT TensorMaps maps, uint16_t* mixed, int runs) {
  if constexpr (kHopper) {
    KeyWalk<T> walk(a);
    specialize_warps<T>(
        [&](int warp) {
          if (warp == 0) walk.produce(maps, runs);
        },
        [&](int) { compute_outputs(a, walk, mixed); });
  }
}

}  // namespace

void attention_forward(const Attention& a, uint16_t* mixed, Stream stream) {
  with_warpgroups<3>(a, [&](auto warpgroups) {
    using T = decltype(warpgroups);
    using Walk = KeyWalk<T>;
    launch("attention_forward", hopper_forward_kernel<T>, Walk::grid(a), stream, a, map_tensors(a, {}, T::kRows, 64),
           mixed, Walk::runs(a));
  });
}

}  // namespace keel::kernels::hopper
