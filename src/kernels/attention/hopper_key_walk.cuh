#pragma once

// Hopper's query-major main loop, for the forward pass. The kernel is persistent: one block per SM draws run after run
// of tokens, so the next run loads during this one's epilogue. The queries stay in registers. A tile's softmax overlaps
// the second matrix product of the tile before it.

#include <algorithm>

#include "kernels/attention/hopper_pipeline.cuh"
#include "kernels/attention/softmax.cuh"

namespace keel::kernels::hopper {

struct Run {
  TokenRun tokens;  ///< A count of 0 ends the walk.
  int first_key;
  int least_last_key;
  int greatest_last_key;
};

template <typename T>
class KeyWalk {
 public:
  using Queries = Panels<T::kRows, T::kSize>;
  using Keys = Panels<64, T::kSize>;
  using Stages = Pipeline<T::kSize == 64 ? 8 : 4>;

  static constexpr int kScratch = Queries::kBytes;
  static constexpr int kStages = kScratch + Queries::kBytes;
  static constexpr int kRun = kStages + Stages::kBytes / 16 * 2 * Keys::kBytes;
  static constexpr int kBarriers = kRun + sizeof(Run);
  static constexpr int kSharedBytes = kBarriers + Pipeline<1>::kBytes + Stages::kBytes;
  static_assert(kSharedBytes <= kMaxSharedBytes);

  static int runs(const Attention& a) {
    return static_cast<int>(piece_count(a.layout, T::kRows / a.group) * a.kv_heads);
  }
  static Grid grid(const Attention& a) {
    return {std::min(runs(a), device_info().multiprocessors), T::kThreads, kSharedBytes};
  }

  KEEL_DEVICE explicit KeyWalk(const Attention& a) : a_(a) {
    if (thread_index() != 0) return;
    query_pipe().init(T::kWarps);
    key_pipe().init(T::kWarps);
  }

  /// The producer's whole job.
  KEEL_DEVICE void produce(const TensorMaps& maps, int run_count) {
    const int size = T::kRows / a_.group;
    const auto draw = [&] { return block_count() + shuffle(lane_index() == 0 ? atomic_add(*a_.drawn_runs, 1) : 0, 0); };
    for (int number = block_index(); number < run_count; number = draw()) {
      const TokenRun tokens = find_tokens(a_, size, number, run_count);
      if (tokens.count <= 0) continue;
      const int least = last_key(a_.band, tokens.position);
      const Run run{tokens, max(least - a_.band.window + 1, 0), least,
                    last_key(a_.band, tokens.position + tokens.count - 1)};
      announce(run);
      query_pipe().fill(runs_++, 2 * T::kSize * size * a_.group, [&](int barrier) {
        Queries{0}.load(maps.q, tokens.start, tokens.kv_head * a_.group, barrier);
      });
      int key = run.first_key;
      do {
        key_pipe().wait_empty(tiles_);
        key_pipe().fill(tiles_, 2 * Keys::kBytes, [&](int barrier) {
          keys(tiles_).load(maps.k, tokens.key_row + key, tokens.kv_head, barrier);
          values(tiles_).load(maps.v, tokens.key_row + key, tokens.kv_head, barrier);
        });
        ++tiles_;
      } while ((key += 64) <= run.greatest_last_key);
    }
    announce({});
    query_pipe().fill(runs_, 0, [](int) {});
  }

  /// A consumer calls this, and then walk().
  KEEL_DEVICE Run next_run() const {
    query_pipe().wait_full(runs_);
    return shared<Run>(kRun);
  }

  /// Adds all of the run's tiles to `softmax` and `out`.
  KEEL_DEVICE void walk(const Run& run, OnlineSoftmax<1>& softmax, float (&out)[1][T::kSize / 8][4]) {
    uint32_t q[T::kSize / 16][4];
    KEEL_UNROLLED (int k = 0; k < T::kSize / 16; ++k)
      ldmatrix<false>(q[k], Queries{0}.at(16 * warp_index() + (lane_index() & 15), 2 * k + (lane_index() >> 4)));
    query_pipe().release(runs_++);
    const RunRows rows(a_, run.tokens);
    const int last[2] = {rows.last_key_of(held_row<T::kWarps>(0)), rows.last_key_of(held_row<T::kWarps>(1))};
    int key = run.first_key;
    float scores[1][8][4];
    uint32_t probs[1][4][4];
    const auto start_scores = [&] {
      key_pipe().wait_full(tiles_);
      start_transposed<T::kElement>(scores, [&](int k) -> auto& { return q[k / 16]; }, keys(tiles_));
    };
    const auto exponentiate = [&] {
      fence_operand(scores);
      if (key + 63 > run.least_last_key || run.greatest_last_key - key >= a_.band.window)
        mask_keys(scores, {last[0] - key, last[1] - key}, a_.band.window);
      softmax.exponentiate(scores);
      fence_operand(scores);
    };
    const auto rescale = [&] {
      fence_operand(out);
      softmax.rescale(out);
      to_fragments<T::kElement>(probs, scores);
    };

    start_scores();
    wgmma_wait<0>();
    exponentiate();
    rescale();
    while ((key += 64) <= run.greatest_last_key) {
      const unsigned before = tiles_++;
      start_scores();
      start_sum<T::kElement>(out, probs, values(before));
      wgmma_wait<1>();
      exponentiate();
      wgmma_wait<0>();
      key_pipe().release(before);
      rescale();
    }
    start_sum<T::kElement>(out, probs, values(tiles_));
    wgmma_wait<0>();
    key_pipe().release(tiles_++);
    fence_operand(out);
  }

 private:
  static KEEL_DEVICE Pipeline<1, true> query_pipe() { return {kBarriers}; }
  static KEEL_DEVICE Stages key_pipe() { return {kBarriers + Pipeline<1>::kBytes}; }
  static KEEL_DEVICE Keys keys(unsigned use) { return {kStages + 2 * Keys::kBytes * Stages::slot(use)}; }
  static KEEL_DEVICE Keys values(unsigned use) { return {keys(use).start + Keys::kBytes}; }

  KEEL_DEVICE void announce(const Run& run) const {
    query_pipe().wait_empty(runs_);
    if (lane_index() == 0) shared<Run>(kRun) = run;
  }

  const Attention& a_;
  unsigned runs_ = 0;
  unsigned tiles_ = 0;
};

}  // namespace keel::kernels::hopper
