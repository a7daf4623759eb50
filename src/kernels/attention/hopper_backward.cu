// dQ, dK and dV of a Band on Hopper, in one key-major pass. Each consumer holds 64 keys with their dK and dV, and both
// read one stream of queries. They take turns to form a tile's dQ from the scores of both, one round later.
//
// A tile's dQ is summed over the keys in global memory. The keys add to it in ascending order, each after a counter has
// shown that those before have, so every run gives the same bits. The first keys need not read the sum, and the last
// ones round it into the result. Work is drawn in that order too, so whatever a block waits for is under way.

#include <algorithm>

#include "kernels/attention/hopper_query_stream.cuh"

namespace keel::kernels::hopper {
namespace {

/// Consumer c, and a warp that serves it, deal with the dQ of the uses that are c modulo 2.
template <typename T>
struct QueryGradients {
  using S = QueryStream<T>;
  using Scores = Panels<kHeldKeys, 64>;
  static constexpr int kValues = 64 * T::kSize;
  static constexpr int kResult = S::kOwnTiles + 2 * Scores::kBytes;  // One for both consumers.
  static constexpr int kSharedBytes = S::kOwnBarriers + 2 * Pipeline<2>::kBytes;
  static_assert(kResult + 4 * kValues == S::kFigures && kSharedBytes <= kMaxSharedBytes);

  static KEEL_DEVICE Pipeline<2> score_pipe() { return {S::kOwnBarriers}; }
  static KEEL_DEVICE Pipeline<2, true> result_pipe() { return {S::kOwnBarriers + Pipeline<2>::kBytes}; }
  static KEEL_DEVICE Scores scores(unsigned use) { return {S::kOwnTiles + Scores::kBytes * Pipeline<2>::slot(use)}; }

  static KEEL_DEVICE float* sum_of(const AttentionGradients& g, const KeyWork& work, int tile) {
    return g.dq_sums + int64_t{work.first_sum + tile} * kValues;
  }
  static KEEL_DEVICE int& turn_of(const AttentionGradients& g, const KeyWork& work, int tile) {
    return g.turns[1 + work.first_sum + tile];
  }

  static KEEL_DEVICE void init() {
    if (thread_index() != 0) return;
    score_pipe().init(4, T::kWarps);
    result_pipe().init(1, 4);
  }

  static KEEL_DEVICE void share_scores(unsigned use, const uint32_t (&d_scores)[1][4][4]) {
    score_pipe().wait_empty(use);
    KEEL_UNROLLED (int k = 0; k < 4; ++k)
      stmatrix(scores(use).at(16 * warp_index() + (lane_index() & 15), 2 * k + (lane_index() >> 4)), d_scores[0][k]);
    fence_proxy_async();
    score_pipe().publish(use);
  }

  /// A sum lies in the order of the threads' registers.
  static KEEL_DEVICE void form(const Attention& a, const AttentionGradients& g, const KeyWork& work, int tile,
                               unsigned use) {
    const int thread = thread_index() % 128;
    const bool closes = tile < work.closed_below;
    float dq[1][T::kSize / 8][4] = {};
    if (closes && tile < work.opened_from) {
      await_value(turn_of(g, work, tile), work.turn());
      const auto* sum = reinterpret_cast<const float4*>(sum_of(g, work, tile)) + thread;
      KEEL_UNROLLED (int n = 0; n < T::kSize / 8; ++n) {
        const float4 four = load_streaming(sum + int64_t{128} * n);
        dq[0][n][0] = four.x, dq[0][n][1] = four.y, dq[0][n][2] = four.z, dq[0][n][3] = four.w;
      }
    }
    score_pipe().wait_full(use);
    fence_operand(dq);
    wgmma_fence();
    KEEL_UNROLLED (int k = 0; k < kHeldKeys; k += 16)
      wgmma<T::kElement, T::kSize / 8, true, true>(dq[0], scores(use).operand(k, 0), S::keys().operand(k, 0));
    wgmma_commit();
    wgmma_wait<0>();
    fence_operand(dq);
    score_pipe().release(use);

    if (closes) {
      const RunRows rows(a, work.tokens(a, tile));
      KEEL_UNROLLED (int r = 0; r < 2; ++r) {
        const int row = held_row<T::kWarps>(r) % 64;
        write_row<T::kElement>(g.dq + rows.number(row) * T::kSize, rows.has(row), dq[0], r, a.scale);
      }
    }
    result_pipe().wait_empty(use + 1);
    if (!closes) {
      KEEL_UNROLLED (int n = 0; n < T::kSize / 8; ++n)
        shared<float4>(kResult + 16 * (128 * n + thread)) = {dq[0][n][0], dq[0][n][1], dq[0][n][2], dq[0][n][3]};
      fence_proxy_async();
    }
    result_pipe().publish(use);
  }

  static KEEL_DEVICE void add_up(const AttentionGradients& g, unsigned consumer) {
    unsigned use = 0;
    S::for_work([&](const KeyWork& work, unsigned) {
      for (int round = 0; round < work.rounds; ++round, ++use) {
        if (use % 2 != consumer) continue;
        const int tile = work.tile(round);
        const bool adds = tile < work.opened_from;
        const bool sends = tile >= work.closed_below;
        if (sends && adds) await_value(turn_of(g, work, tile), work.turn());
        result_pipe().wait_full(use);
        if (sends && lane_index() == 0) send_floats(sum_of(g, work, tile), kResult, 4 * kValues, adds);
        result_pipe().release(use);
        if (sends && lane_index() == 0) set_when_sent(turn_of(g, work, tile), work.turn() + 1);
      }
    });
  }
};

/// Adds one tile of queries to dK and dV, and shares the gradient of its scores.
template <typename T>
KEEL_DEVICE void visit_queries(const Attention& a, unsigned use, int first, float (&dk)[1][T::kSize / 8][4],
                               float (&dv)[1][T::kSize / 8][4]) {
  using S = QueryStream<T>;
  constexpr Element kE = T::kElement;
  const int least = shuffle(S::last_key_of(use, 0), 0) - first;
  const int greatest = shuffle(S::last_key_of(use, 63), 0) - first;
  if (greatest < 0 || least - 63 >= a.band.window) return QueryGradients<T>::share_scores(use, {});
  const typename S::Keys keys{S::keys().start + 128 * first};
  const typename S::Keys values{S::values().start + 128 * first};
  float probs[1][8][4];
  float d_scores[1][8][4];
  uint32_t prob_fragments[1][4][4];
  uint32_t d_score_fragments[1][4][4];
  start_transposed<kE>(probs, [&](int k) { return keys.operand(0, k); }, S::queries(use));
  start_transposed<kE>(d_scores, [&](int k) { return values.operand(0, k); }, S::d_out(use));
  wgmma_wait<1>();
  fence_operand(probs);
  if (least < 63 || greatest >= a.band.window)
    mask_queries(probs, a.band.window, [&](int row) { return S::last_key_of(use, row); });
  to_probabilities(probs, a.scale, [&](int, int column) { return float2{S::lse(use).held(column), 0}; });
  fence_operand(probs);
  wgmma_wait<0>();
  fence_operand(d_scores);
  to_score_gradients(d_scores, probs, [&](int, int column) { return float2{0, S::delta(use).held(column)}; });
  to_fragments<kE>(prob_fragments, probs);
  start_sum<kE>(dv, prob_fragments, S::d_out(use));
  to_fragments<kE>(d_score_fragments, d_scores);
  start_sum<kE>(dk, d_score_fragments, S::queries(use));
  QueryGradients<T>::share_scores(use, d_score_fragments);
  wgmma_wait<0>();
  fence_operand(dv);
  fence_operand(dk);
}

template <typename T>
KEEL_DEVICE void compute_gradients(const Attention& a, const AttentionGradients& g, unsigned consumer) {
  using S = QueryStream<T>;
  unsigned use = 0;
  S::for_work([&](const KeyWork& work, unsigned count) {
    float dk[1][T::kSize / 8][4] = {};
    float dv[1][T::kSize / 8][4] = {};
    S::key_pipe().wait_full(count);
    for (int round = 0;; ++round, ++use) {
      const bool is_past = round == work.rounds;
      if (!is_past) {
        S::query_pipe().wait_full(use);
        visit_queries<T>(a, use, static_cast<int>(64 * consumer), dk, dv);
        S::query_pipe().release(use);
      }
      if (use % 2 != consumer && round > 0) QueryGradients<T>::form(a, g, work, work.tile(round - 1), use - 1);
      if (is_past) break;
    }
    S::key_pipe().release(count);
    write_key_gradients<T::kElement>(a, g, work.keys, work.part, dk, dv);
  });
}

template <typename T>
KEEL_KERNEL(T::kThreads, 1)
hopper_backward_kernel(Attention a, KEEL_GRID_CONSTANT TensorMaps maps, AttentionGradients g, int slots) {
  if constexpr (kHopper) {
    QueryStream<T>::init(a);
    QueryGradients<T>::init();
    specialize_warps<T, 40>(
        [&](int warp) {
          if (warp == 2) return QueryStream<T>::draw_work(a, maps, g, slots);
          if (warp == 3) return QueryStream<T>::load_keys(maps);
          QueryGradients<T>::add_up(g, warp);
        },
        [&](int consumer) { compute_gradients<T>(a, g, consumer); });
  }
}

}  // namespace

void attention_backward(const Attention& a, const AttentionGradients& g, Stream stream) {
  with_warpgroups<2>(a, [&](auto warpgroups) {
    using T = decltype(warpgroups);
    const int slots = key_slots(a, kHeldKeys);
    const Grid grid{std::min<int64_t>(int64_t{slots} * a.kv_heads * g.parts, device_info().multiprocessors),
                    T::kThreads, QueryGradients<T>::kSharedBytes};
    launch("attention_backward", hopper_backward_kernel<T>, grid, stream, a, map_tensors(a, g.d_out, 64, kHeldKeys), g,
           slots);
  });
}

}  // namespace keel::kernels::hopper
