// With one query there is little else to do in parallel, so a thread block scores each block, a warp to each head.
// A second kernel ranks them.

#include "kernels/attention/single_query.cuh"
#include "kernels/nsa/ranking.cuh"

namespace keel::kernels {
namespace {

template <typename H>
KEEL_KERNEL(32 * kMaxSelectionGroup, 1)
score_blocks_kernel(Attention a, float* scores, int blocks) {
  using Query = SingleQuery<H>;
  await_inputs(a);
  const int list = block_index() / blocks;
  const int block = block_index() % blocks;
  const int kv_head = list % a.kv_heads;
  const Document document = open_document(a, list / a.kv_heads);
  const int current = document.position / kBlockTokens;
  if (document.length == 0 || block > current) return await_previous_kernel();

  const int head = kv_head * a.group + warp_index();
  const Query query(head_address<H::kKeySize>(a.q, document.start, head), a.scale);
  const int block_strides = kBlockTokens / a.band.stride;
  const int span_strides = a.band.span / a.band.stride;
  const int begin = block * block_strides;
  const int end = min(begin + block_strides, document.keys);
  float top = -kInfinity;
  float sum = 0;
  for (int first = max(begin + 1 - span_strides, 0); first < end; first += 32 / Query::kTeamLanes) {
    const int key = first + lane_index() / Query::kTeamLanes;
    uint4 bits[Query::kKeyParts];
    Query::fetch(bits, head_address<H::kKeySize>(a.k, document.key_row + key, kv_head), key < end);
    const float score = query.score(bits);
    if (key < end && lane_index() % Query::kTeamLanes == 0) {
      const float higher = fmaxf(top, score);
      sum =
          sum * fast_exp2(top - higher) + fast_exp2(score - higher) * overlap(key - begin, block_strides, span_strides);
      top = higher;
    }
  }
  await_previous_kernel();
  sum = lanes_sum<32>(sum * fast_exp2(top - a.lse[head_number(a, document.start, 0, head)]));
  if (lane_index() == 0) shared<float>(4 * warp_index()) = sum;
  sync_block();
  if (thread_index() != 0) return;
  for (int other = 1; other < a.group; ++other) sum += shared<float>(4 * other);
  scores[block_index()] = is_always_chosen(block, current) ? kInfinity : sum;
}

template <int Rows>
KEEL_KERNEL(32, 1)
rank_blocks_kernel(Attention a, Selection selection, const float* scores, int blocks) {
  constexpr int kAtOnce = 8;
  await_inputs(a);
  const Document document = open_document(a, block_index() / a.kv_heads);
  const int count = document.length == 0 ? 0 : document.position / kBlockTokens + 1;
  await_previous_kernel();
  Ranking<Rows> ranking;
  for (int first = 0; first < count; first += 32 * kAtOnce) {
    float offered[kAtOnce];
    KEEL_UNROLLED (int i = 0; i < kAtOnce; ++i) {
      const int block = first + 32 * i + lane_index();
      offered[i] = block < count ? scores[static_cast<int64_t>(block_index()) * blocks + block] : -1;
    }
    KEEL_UNROLLED (int i = 0; i < kAtOnce; ++i) ranking.offer(offered[i], first + 32 * i, selection.count);
  }
  if (document.length > 0) ranking.write(a, selection, document.start, block_index() % a.kv_heads);
}

}  // namespace

void score_decoded_blocks(const Attention& compressed, float* scores, Stream stream) {
  const int blocks = scored_blocks(compressed.layout);
  with_heads(compressed, [&](auto heads) {
    launch("score_blocks", score_blocks_kernel<decltype(heads)>,
           {.blocks = int64_t{compressed.layout.count} * compressed.kv_heads * blocks,
            .threads = 32 * compressed.group,
            .shared_bytes = 4 * compressed.group,
            .starts_early = true},
           stream, compressed, scores, blocks);
  });
}

void rank_decoded_blocks(const Attention& a, const float* scores, const Selection& selection, Stream stream) {
  launch("rank_blocks", selection.count > 32 ? rank_blocks_kernel<2> : rank_blocks_kernel<1>,
         {.blocks = int64_t{a.layout.count} * a.kv_heads, .threads = 32, .shared_bytes = 0, .starts_early = true},
         stream, a, selection, scores, scored_blocks(a.layout));
}

}  // namespace keel::kernels
