#include <cfloat>

#include "kernels/common/values.cuh"
#include "kernels/pointwise/pointwise.hpp"

namespace keel::kernels {
namespace {

constexpr int kLogitRuns = 4;  // Of eight values, which a thread loads at once.

/// A thread block takes a row. In the backward pass it reads the row a second time, from its end, which the cache is
/// likeliest to hold.
template <Element E>
KEEL_KERNEL(512, 2)
logit_kernel(Logits p, int threads) {
  const int64_t start = static_cast<int64_t>(block_index()) * p.width;
  const int rounds = (p.width - 1) / (8 * kLogitRuns * threads) + 1;
  const auto for_runs = [&](int round, const auto& visit) {
    const auto first = [&](int run) { return 8 * ((round * kLogitRuns + run) * threads + thread_index()); };
    uint4 bits[kLogitRuns];
    KEEL_UNROLLED (int run = 0; run < kLogitRuns; ++run)
      bits[run] = first(run) < p.width ? load_bits(p.values + start + first(run)) : uint4{};
    KEEL_UNROLLED (int run = 0; run < kLogitRuns; ++run) {
      if (first(run) >= p.width) break;
      Vec8 x = widen<E>(bits[run]);
      if (first(run) + 8 > p.vocabulary) {
        KEEL_UNROLLED (int i = 0; i < 8; ++i) x.at[i] = first(run) + i < p.vocabulary ? x.at[i] : -kInfinity;
      }
      visit(first(run), x);
    }
  };
  float row_max = -FLT_MAX;
  float total = 0;
  const auto update_max = [&](float top) {
    total *= fast_exp2((row_max - top) * kLog2e);
    row_max = top;
  };
  for (int round = 0; round < rounds; ++round) {
    for_runs(round, [&](int, const Vec8& x) {
      float top = row_max;
      KEEL_UNROLLED (const float value : x.at) top = fmaxf(top, value);
      update_max(top);
      KEEL_UNROLLED (const float value : x.at) total += fast_exp2((value - row_max) * kLog2e);
    });
  }
  const auto merge_lanes = [&] {
    update_max(lanes_max<32>(row_max));
    total = lanes_sum<32>(total);
  };
  merge_lanes();
  if (lane_index() == 0) shared<float2>(8 * warp_index()) = {row_max, total};
  sync_block();
  const float2 of_warp = 32 * lane_index() < threads ? shared<float2>(8 * lane_index()) : float2{-FLT_MAX, 0};
  row_max = of_warp.x;
  total = of_warp.y;
  merge_lanes();

  if (p.lse != nullptr && thread_index() == 0) p.lse[block_index()] = row_max + logf(total);
  if (p.d_losses == nullptr) return;
  const float d_loss = p.d_losses[block_index()];
  const float inverse = 1 / total;
  const int64_t label = p.labels[block_index()];
  for (int round = rounds - 1; round >= 0; --round) {
    for_runs(round, [&](int first, Vec8 x) {
      const int place = label >= first && label < first + 8 ? static_cast<int>(label - first) : -1;
      KEEL_UNROLLED (int i = 0; i < 8; ++i)
        x.at[i] = (fast_exp2((x.at[i] - row_max) * kLog2e) * inverse - (i == place ? 1.0F : 0.0F)) * d_loss;
      store_streaming(reinterpret_cast<uint4*>(p.d_values + start + first), narrow<E>(x));
    });
  }
}

}  // namespace

void cross_entropy(const Logits& problem, Stream stream) {
  const int threads = problem.width <= 2048 ? 32 : 512;
  with_element(problem.element, [&](auto element) {
    launch("cross_entropy", logit_kernel<decltype(element)::value>, {problem.rows, threads, threads / 4}, stream,
           problem, threads);
  });
}

}  // namespace keel::kernels
