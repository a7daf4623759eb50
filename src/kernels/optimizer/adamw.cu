// A scale must be known before the first FP8 value is written, but its power of two follows from the new weights. So
// AdamW takes the last one, which seldom changes. Where it does, the matrix is converted again.

#include "kernels/optimizer/fp8_tiles.cuh"

namespace keel::kernels {
namespace {

constexpr int kAdamWThreads = 256;

using AdamWEnds = BlockEnds<kMaxAdamWTensors>;

KEEL_DEVICE Vec4 load_whole_run(const uint16_t* source) {
  const uint2 bits = *reinterpret_cast<const uint2*>(source);
  const float2 a = unpack<Element::bf16>(bits.x), b = unpack<Element::bf16>(bits.y);
  return {{a.x, a.y, b.x, b.y}};
}

struct AdamWRule {
  KEEL_DEVICE explicit AdamWRule(const AdamWStep& p)
      : factor(1 / *p.divisor),
        decay(*p.lr * p.weight_decay),
        rate(*p.lr / -expm1f(*p.count * log1pf(-p.first_rate))),
        correction(1 / sqrtf(-expm1f(*p.count * log1pf(-p.second_rate)))) {}

  float factor;
  float decay;
  float rate;
  float correction;
};

/// Updates the runs at two `places`, which may pass the end unless they `are_whole`. `rule()` is called while they
/// load.
template <bool NarrowGradients, typename Rule>
KEEL_DEVICE void update_runs(const AdamWStep& p, const AdamWStep::Tensor& t, const int64_t (&places)[2], bool are_whole,
                             const Rule& rule, Vec4 (&value)[2]) {
  const auto count = [&](int run) { return are_whole ? 4 : t.size - places[run]; };
  Vec4 gradient[2], first[2], second[2];
  KEEL_UNROLLED (int run = 0; run < 2; ++run) {
    value[run] = load_run(t.value + places[run], count(run));
    gradient[run] = NarrowGradients ? load_whole_run(static_cast<const uint16_t*>(t.gradient) + places[run])
                                    : load_run(static_cast<const float*>(t.gradient) + places[run], count(run));
    first[run] = load_run(t.first_moment + places[run], count(run));
    second[run] = load_run(t.second_moment + places[run], count(run));
  }
  const AdamWRule r = rule();
  KEEL_UNROLLED (int run = 0; run < 2; ++run) {
    float (&w)[4] = value[run].at;
    KEEL_UNROLLED (int i = 0; i < 4; ++i) {
      const float g = gradient[run].at[i] * r.factor;
      const float m = first[run].at[i] += p.first_rate * (g - first[run].at[i]);
      const float v = second[run].at[i] += p.second_rate * (g * g - second[run].at[i]);
      w[i] -= r.decay * w[i] + r.rate * m / (sqrtf(v) * r.correction + p.epsilon);
    }
    store_run(t.value + places[run], count(run), value[run]);
    store_run(t.first_moment + places[run], count(run), first[run]);
    store_run(t.second_moment + places[run], count(run), second[run]);
  }
}

template <Element E>
KEEL_KERNEL(kAdamWThreads, 4)
adamw_kernel(KEEL_GRID_CONSTANT AdamWStep p, KEEL_GRID_CONSTANT AdamWEnds ends) {
  if (*p.rejected != 0) return;
  const int index = ends.own_tensor();
  const AdamWStep::Tensor& t = p.tensors[index];
  const int64_t first = 4 * (int64_t{2} * kAdamWThreads * (block_index() - ends.first_block(index)) + thread_index());
  const int64_t places[2] = {first, first + int64_t{4} * kAdamWThreads};
  Vec4 value[2];
  update_runs<false>(p, t, places, false, [&] { return AdamWRule(p); }, value);
  if (t.copy == nullptr) return;
  KEEL_UNROLLED (int run = 0; run < 2; ++run) {
    const float (&w)[4] = value[run].at;
    const int64_t at = places[run];
    if (at + 4 <= t.size) {
      *reinterpret_cast<uint2*>(t.copy + at) = {pack<E>(w[0], w[1]), pack<E>(w[2], w[3])};
    } else {
      KEEL_UNROLLED (int i = 0; i < 3; ++i) {
        if (at + i < t.size) t.copy[at + i] = static_cast<uint16_t>(pack<E>(w[i], 0));
      }
    }
  }
}

template <bool NarrowGradients>
KEEL_KERNEL(kFp8TileThreads, 2)
adamw_fp8_kernel(KEEL_GRID_CONSTANT AdamWStep p, KEEL_GRID_CONSTANT Fp8Copies copies,
                 KEEL_GRID_CONSTANT AdamWEnds ends) {
  if (*p.rejected != 0) return;
  const int index = ends.own_tensor();
  const int tile = block_index() - ends.first_block(index);
  const Fp8Copy& copy = copies.at[index];
  const float factor = 1 / dithered(copy.target, power_of_two_in(*copy.target.scale));
  if (tile + thread_index() == 0) *copy.used_factor = factor;
  const AdamWRule rule(p);
  write_fp8_tile(copy, tile, factor, true, [&](const int64_t (&places)[2], Vec4(&runs)[2]) {
    update_runs<NarrowGradients>(p, p.tensors[index], places, true, [&] { return rule; }, runs);
  });
}

}  // namespace

void adamw(const AdamWStep& problem, Stream stream) {
  const auto ends =
      AdamWEnds::of([&](int i) { return divide_up(problem.tensors[i].size, int64_t{8} * kAdamWThreads); });
  with_element(problem.element, [&](auto element) {
    launch("adamw", adamw_kernel<decltype(element)::value>, {ends.blocks(), kAdamWThreads, 0}, stream, problem, ends);
  });
}

void adamw_with_fp8_copies(const AdamWStep& problem, const Fp8Copies& copies, bool narrow_gradients, Stream stream) {
  const auto ends = AdamWEnds::of([&](int i) { return fp8_tiles(copies.at[i]); });
  launch("adamw_fp8", narrow_gradients ? adamw_fp8_kernel<true> : adamw_fp8_kernel<false>,
         {ends.blocks(), kFp8TileThreads, 0}, stream, problem, copies, ends);
  mend_fp8_copies(copies, stream);
}

}  // namespace keel::kernels
