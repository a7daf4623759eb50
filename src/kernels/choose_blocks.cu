// Scoring and top-n in one kernel; the scores never leave the chip.
//
// A thread block takes 8 tokens and goes through the compressed keys 128 at a time, 32 per warp. A warp keeps its
// keys in registers and multiplies them with two heads of the 8 tokens at once, so that summing the group's
// probabilities is an addition within each lane. The sums go to a ring in shared memory. From there each warp scores
// the blocks of two tokens and inserts them into a sorted list that it keeps one entry per lane.
//
// A dot product does not depend on the order of its terms, so a lane reads 8 neighbouring values of a query and of a
// key, and uses them as its fragments of two matrix instructions.

#include "kernels/documents.cuh"
#include "kernels/tiles.cuh"

namespace keel::kernels {
namespace {

constexpr int kChoiceThreads = 128;
constexpr int kChoiceTokens = 8;
constexpr int kChoiceKeys = 128;
constexpr int kRing = kChoiceKeys + kMaxSpanStrides;
constexpr int kRingStride = kRing + 8;  // Spreads the tokens over the banks.
constexpr int kChoiceLse = 4 * kChoiceTokens * kRingStride;
constexpr int kChoiceQueries = kChoiceLse + 4 * kChoiceTokens * kMaxSelectionGroup;

KEEL_DEVICE float& ring(int token, int key) { return shared<float>(4 * (token * kRingStride + (key & (kRing - 1)))); }

/// The best blocks so far, best first, one per lane.
struct Ranking {
  float score = -1;
  int block = -1;

  /// Each lane offers block `first` + lane. An equal score loses to the earlier block.
  KEEL_DEVICE void offer(float offered, int first, int count) {
    for (uint32_t waiting = ballot(offered > from_lane(score, count - 1)); waiting != 0;) {
      const int lane = lowest_bit(waiting);
      const float newcomer = from_lane(offered, lane);
      const int place = count_bits(ballot(score >= newcomer));
      const float score_above = from_lane(score, max(lane_index() - 1, 0));
      const int block_above = from_lane(block, max(lane_index() - 1, 0));
      if (lane_index() >= place) {
        score = lane_index() == place ? newcomer : score_above;
        block = lane_index() == place ? first + lane : block_above;
      }
      waiting &= (waiting - 1) & ballot(offered > from_lane(score, count - 1));
    }
  }
};

/// The probabilities of the compressed keys that overlap `block`, each weighted by the overlap in strides.
KEEL_DEVICE float block_score(int token, int block, int block_strides, int span_strides) {
  const int begin = block * block_strides;
  const int end = begin + block_strides;
  float score = 0;
  for (int key = max(begin - span_strides + 1, 0); key < end; ++key) {
    score += ring(token, key) * static_cast<float>(min(key + span_strides, end) - max(key, begin));
  }
  return score;
}

template <typename H>
KEEL_KERNEL(kChoiceThreads, H::kKeySize == 192 ? 3 : 4) choose_blocks_kernel(Attention a, Selection selection) {
  constexpr int kSteps = H::kKeySize / 32;
  const TokenRun run = find_tokens(a, kChoiceTokens);
  if (run.count <= 0) return;

  const int lane = lane_index();
  const int token = lane >> 2;
  const int first_value = 8 * (lane & 3);
  const int heads = (a.group + 1) & ~1;
  const auto fragment = [&](int head, int step) { return kChoiceQueries + 16 * (32 * (head * kSteps + step) + lane); };
  const auto lse = [&](int head) -> float& { return shared<float>(kChoiceLse + 4 * (head * kChoiceTokens + token)); };
  for (int head = warp_index(); head < heads; head += kChoiceThreads / 32) {
    const bool valid = token < run.count && head < a.group;
    const int row = run.start + (valid ? token : 0);
    const int query_head = run.kv_head * a.group + (valid ? head : 0);
  KEEL_UNROLL for (int step = 0; step < kSteps; ++step) {
      copy_async<16>(fragment(head, step), head_address<H::kKeySize>(a.q, row, query_head) + (32 * step + first_value), valid);
    }
    if ((lane & 3) == 0) lse(head) = valid ? a.lse[head_number(a, row, 0, query_head)] : kInfinity;
  }

  const int last_position = run.position + run.count - 1;
  const int key_count = last_key(a.band, last_position) + 1;
  const int own_last_key = last_key(a.band, run.position + token);
  const int block_strides = kBlockTokens / a.band.stride;
  const int span_strides = a.band.span / a.band.stride;
  const int end = (last_position / kBlockTokens + 1) * block_strides;
  const float scale = a.scale * kLog2e;

  uint4 keys[4][kSteps];
  const auto load_keys = [&](int first) {
    KEEL_UNROLL for (int n = 0; n < 4; ++n) {
      const int key = first + 32 * warp_index() + 8 * n + (lane >> 2);
      const uint16_t* source = head_address<H::kKeySize>(a.k, run.key_row + key, run.kv_head);
      KEEL_UNROLL for (int step = 0; step < kSteps; ++step) keys[n][step] = key < key_count ? load_bits(source + (32 * step + first_value)) : uint4{};
    }
  };
  load_keys(0);
  wait_copies();

  Ranking rankings[2];
  for (int first = 0; first < end; first += kChoiceKeys) {
    sync_block();
    const int warp_first = first + 32 * warp_index();
    float sums[4][2] = {};
    for (int head = 0; head < heads && warp_first < key_count; head += 2) {
      float scores[4][4] = {};
      KEEL_UNROLL for (int step = 0; step < kSteps; ++step) {
        const uint4 upper = shared<uint4>(fragment(head, step));
        const uint4 lower = shared<uint4>(fragment(head + 1, step));
        const uint32_t front[4] = {upper.x, lower.x, upper.y, lower.y};
        const uint32_t back[4] = {upper.z, lower.z, upper.w, lower.w};
        KEEL_UNROLL for (int n = 0; n < 4; ++n) mma<H::kElement>(scores[n], front, keys[n][step].x, keys[n][step].y);
        KEEL_UNROLL for (int n = 0; n < 4; ++n) mma<H::kElement>(scores[n], back, keys[n][step].z, keys[n][step].w);
      }
      const float shift[2] = {lse(head), lse(head + 1)};
      KEEL_UNROLL for (int i = 0; i < 16; ++i) sums[i / 4][i % 2] += fast_exp2(scores[i / 4][i % 4] * scale - shift[i % 4 / 2]);
    }
    load_keys(first + kChoiceKeys);
    KEEL_UNROLL for (int i = 0; i < 8; ++i) {
      const int key = warp_first + 8 * (i / 2) + first_held_column() + i % 2;
      ring(token, key) = key <= own_last_key ? sums[i / 2][i % 2] : 0;
    }
    sync_block();

    const int end_block = (first + kChoiceKeys) / block_strides;
    KEEL_UNROLL for (int i = 0; i < 2; ++i) {
      const int ranked = 2 * warp_index() + i;
      const int current = (run.position + ranked) / kBlockTokens;
      for (int first_block = first / block_strides; ranked < run.count && first_block < end_block; first_block += 32) {
        const int block = first_block + lane;
        float score = -1;
        if (block < end_block && block <= current) {
          score = block == 0 || block >= current - 1 ? kInfinity : block_score(ranked, block, block_strides, span_strides);
        }
        rankings[i].offer(score, first_block, selection.count);
      }
    }
  }

  KEEL_UNROLL for (int i = 0; i < 2; ++i) {
    const int ranked = 2 * warp_index() + i;
    const int64_t list = static_cast<int64_t>(run.start + ranked) * a.kv_heads + run.kv_head;
    if (ranked < run.count && lane < selection.count) selection.blocks[list * selection.count + lane] = rankings[i].block;
  }
}

}  // namespace

void choose_blocks(const Attention& compressed, const Selection& selection, Stream stream) {
  with_heads(compressed, [&](auto heads) {
    using H = decltype(heads);
    const int query_bytes = 2 * kChoiceTokens * ((compressed.group + 1) & ~1) * H::kKeySize;
    const Grid grid{piece_count(compressed.layout, kChoiceTokens) * compressed.kv_heads, kChoiceThreads, kChoiceQueries + query_bytes};
    launch("choose_blocks", choose_blocks_kernel<H>, grid, stream, compressed, selection);
  });
}

}  // namespace keel::kernels
