#pragma once

// Blocks scored by their own keys: by the greatest logit of the group's pooled query. Only blocks that lie wholly
// before the previous one need a score, so nothing is masked.

#include "kernels/common/products.cuh"
#include "kernels/nsa/ranking.cuh"

namespace keel::kernels {

namespace hopper {
void choose_blocks_by_keys(const Attention& a, const Selection& selection, Stream stream);
}

/// Eight columns of the mean of the group's queries, each times its gate.
template <typename H>
KEEL_DEVICE Vec8 pooled_query(const Attention& a, int token, int kv_head, int column) {
  Vec8 sum{};
  for (int head = kv_head * a.group; head < (kv_head + 1) * a.group; ++head) {
    const float gate = a.gate != nullptr ? a.gate[head_number(a, token, 0, head)] : 1;
    add_scaled(sum, gate * fast_divide(1, static_cast<float>(a.group)),
               load<H::kElement>(head_address<H::kKeySize>(a.q, token, head) + column));
  }
  return sum;
}

/// It rises with the logit, and is not negative.
KEEL_DEVICE float score_of(float logit) { return logit >= 0 ? 1 + logit : fast_divide(1, 1 - logit); }

/// The blocks from 1 to this one need a score for some token of `run`.
KEEL_DEVICE int last_scored_block(const TokenRun& run) { return (run.position + run.count - 1) / kBlockTokens - 2; }

/// Writes one chunk of a tile that has a row for each token of `run`. Rows past the end act as the last.
template <typename H>
KEEL_DEVICE void store_pooled_query(const Attention& a, const TokenRun& run, Tile<H::kKeySize> tile, int row,
                                    int chunk) {
  shared<uint4>(tile.at(row, chunk)) =
      narrow<H::kElement>(pooled_query<H>(a, run.start + min(row, run.count - 1), run.kv_head, 8 * chunk));
}

/// The best blocks so far of one token of a run, in one thread's registers. Each of `Warps` warps holds 32 rows of the
/// logits. Four lanes share four of those rows, and each ranks one.
template <int Count, int Warps>
class TokenRanking {
 public:
  KEEL_DEVICE explicit TokenRanking(const TokenRun& run)
      : token_(held_row<Warps>(lane_index() % 4)), current_((run.position + token_) / kBlockTokens) {
    insert(kInfinity, 0);
    for (int block = max(current_ - 1, 1); block <= current_; ++block) insert(kInfinity, block);
  }

  KEEL_DEVICE void offer(float (&logits)[2][8][4], float scale, int block) {
    float own = 0;
    KEEL_UNROLLED (int r = 0; r < 4; ++r) {
      float top = -kInfinity;
      for_row(logits, r, [&](float& logit, int) { top = fmaxf(top, logit); });
      top = lanes_max<4>(top);
      own = r == lane_index() % 4 ? top : own;
    }
    if (!is_always_chosen(block, current_)) insert(score_of(own * scale), block);
  }

  KEEL_DEVICE void store(const Attention& a, const TokenRun& run, const Selection& selection) const {
    if (token_ >= run.count) return;
    int32_t* blocks = selection.blocks + (int64_t{run.start + token_} * a.kv_heads + run.kv_head) * selection.count;
    KEEL_UNROLLED (int rank = 0; rank < Count; ++rank) {
      if (rank < selection.count)
        blocks[rank] = entries_[rank] == 0 ? -1 : static_cast<int>(~entries_[rank] & kBlockMask);
    }
  }

 private:
  static constexpr uint32_t kBlockMask = kMaxSelectionLength / kBlockTokens - 1;

  KEEL_DEVICE void insert(float score, int block) {
    uint32_t entry = (float_bits(score) << 1 | kBlockMask) - block;
    // NOLINTNEXTLINE(modernize-loop-convert): nvcc would keep a long range in memory.
    KEEL_UNROLLED (int rank = 0; rank < Count; ++rank) {
      const uint32_t lower = min(entries_[rank], entry);
      entries_[rank] = max(entries_[rank], entry);
      entry = lower;
    }
  }

  int token_;
  int current_;
  // Best first. An entry holds the upper bits of a score and then the block's number, inverted, so that an equal score
  // loses to the earlier block. 0 stands for none.
  uint32_t entries_[Count] = {};
};

}  // namespace keel::kernels
