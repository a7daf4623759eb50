// The choice by keys on Hopper. Every thread block reads all earlier keys, so the L2 cache is the bound unless it takes
// many tokens. Each consumer keeps the pooled queries of 128 in registers, and ranks while the other one multiplies.

#include "kernels/attention/hopper_pipeline.cuh"
#include "kernels/nsa/key_scores.cuh"

namespace keel::kernels::hopper {
namespace {

/// Shared memory: the pooled queries, and the stages of keys. Block b is the stages' use b - 1.
template <typename T>
struct KeyStream : Heads<T::kElement, T::kSize, T::kSize> {
  using Keys = Panels<kBlockTokens, T::kSize>;
  using Stages = Pipeline<8>;
  static constexpr int kTokens = 2 * T::kRows;
  static constexpr int kStages = 2 * kTokens * T::kSize;
  static constexpr int kBarriers = kStages + 8 * Keys::kBytes;
  static constexpr int kSharedBytes = kBarriers + Stages::kBytes;
  static_assert(kSharedBytes <= kMaxSharedBytes);

  static KEEL_DEVICE Stages pipe() { return {kBarriers}; }
  static KEEL_DEVICE Keys keys(int use) { return {kStages + Keys::kBytes * Stages::slot(use)}; }
};

/// Each warp pools the rows that it holds, and passes them through shared memory into fragments.
template <typename T>
KEEL_DEVICE void pool_queries(const Attention& a, const TokenRun& run, uint32_t (&fragments)[2][T::kSize / 16][4]) {
  using Queries = Tile<T::kSize>;
  KEEL_UNROLLED (int m = 0; m < 2; ++m) {
    const Queries tile{0};
    const int first = 16 * (m * T::kWarps + warp_index());
    for (int i = lane_index(); i < 16 * Queries::kChunks; i += 32)
      store_pooled_query<KeyStream<T>>(a, run, tile, first + i / Queries::kChunks, i % Queries::kChunks);
    sync_warp();
    KEEL_UNROLLED (int k = 0; k < T::kSize / 16; ++k)
      ldmatrix<false>(fragments[m][k], tile.at(first + (lane_index() & 15), 2 * k + (lane_index() >> 4)));
  }
}

template <typename T, int Count>
KEEL_DEVICE void rank_scored_blocks(const Attention& a, const TokenRun& run, const Selection& selection) {
  using S = KeyStream<T>;
  const int blocks = last_scored_block(run);
  uint32_t queries[2][T::kSize / 16][4] = {};
  if (blocks > 0) pool_queries<T>(a, run, queries);

  TokenRanking<Count, T::kWarps> ranking(run);
  for (int use = 0; use < blocks; ++use) {
    float logits[2][8][4];
    S::pipe().wait_full(use);
    wgmma_fence();
    KEEL_UNROLLED (int m = 0; m < 2; ++m) {
      wgmma<T::kElement, 8, false, false>(logits[m], queries[m][0], S::keys(use).operand(0, 0));
      KEEL_UNROLLED (int k = 1; k < T::kSize / 16; ++k)
        wgmma<T::kElement, 8, true, false>(logits[m], queries[m][k], S::keys(use).operand(0, 16 * k));
    }
    wgmma_commit();
    wgmma_wait<0>();
    fence_operand(logits);
    S::pipe().release(use);
    ranking.offer(logits, a.scale, use + 1);
  }
  ranking.store(a, run, selection);
}

template <typename T, int Count>
KEEL_KERNEL(T::kThreads, 1)
hopper_choose_by_keys_kernel(Attention a, KEEL_GRID_CONSTANT TensorMap keys, Selection selection) {
  if constexpr (kHopper) {
    using S = KeyStream<T>;
    const TokenRun run = find_tokens(a, S::kTokens);
    if (run.count <= 0) return;
    if (thread_index() == 0) S::pipe().init(T::kWarps);
    specialize_warps<T>(
        [&](int warp) {
          const int head = stored_head(a, run.kv_head);
          for (int use = 0; warp == 0 && use < last_scored_block(run); ++use) {
            S::pipe().wait_empty(use);
            S::pipe().fill(use, S::Keys::kBytes, [&](int barrier) {
              S::keys(use).load(keys, run.key_row + (use + 1) * kBlockTokens, head, barrier);
            });
          }
        },
        [&](int) { rank_scored_blocks<T, Count>(a, run, selection); });
  }
}

}  // namespace

void choose_blocks_by_keys(const Attention& a, const Selection& selection, Stream stream) {
  with_warpgroups<2>(a, [&](auto warpgroups) {
    using T = decltype(warpgroups);
    using S = KeyStream<T>;
    launch("choose_by_keys",
           selection.count > 32   ? hopper_choose_by_keys_kernel<T, kMaxSelected>
           : selection.count > 16 ? hopper_choose_by_keys_kernel<T, 32>
                                  : hopper_choose_by_keys_kernel<T, 16>,
           {piece_count(a.layout, S::kTokens) * a.kv_heads, T::kThreads, S::kSharedBytes}, stream, a,
           make_tensor_map(a.k, a.key_rows, a.kv_heads / a.sharing, a.key_size, kBlockTokens, 1), selection);
  });
}

}  // namespace keel::kernels::hopper
