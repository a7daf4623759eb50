#include "kernels/attention/hopper_key_walk.cuh"

namespace keel::kernels::hopper {
namespace {

template <typename T>
KEEL_DEVICE void compute_outputs(const Attention& a, KeyWalk<T>& walk, uint16_t* mixed) {
  for (Run run = walk.next_run(); run.tokens.count > 0; run = walk.next_run()) {
    OnlineSoftmax<1> softmax(a.scale);
    float out[1][T::kSize / 8][4] = {};
    walk.walk(run, softmax, out);
    write_output<T::kElement, T::kWarps>(a, RunRows(a, run.tokens), softmax, out, Tile<T::kSize>{KeyWalk<T>::kScratch},
                                         mixed);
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
