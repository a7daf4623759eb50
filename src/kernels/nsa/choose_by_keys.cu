// For many queries, a thread block takes 128 tokens and goes through the blocks. For one query per document, a warp
// scores one block, and rank_decoded_blocks() follows.

#include "kernels/attention/hopper_pipeline.cuh"
#include "kernels/attention/single_query.cuh"
#include "kernels/nsa/key_scores.cuh"

namespace keel::kernels {
namespace {

constexpr int kPooledTokens = 128;

/// Shared memory: the pooled queries, and two stages of keys.
template <typename H, int Count>
KEEL_KERNEL(128, 2)
choose_by_keys_kernel(Attention a, Selection selection) {
  using Product = Products<H::kElement, 4, H::kKeySize>;
  using Keys = Tile<H::kKeySize>;
  const TokenRun run = find_tokens(a, kPooledTokens);
  if (run.count <= 0) return;
  const Keys queries{0};
  const auto keys = [&](int block) { return queries.from_row(kPooledTokens + block % 2 * kBlockTokens); };
  const int last_scored = last_scored_block(run);
  const auto load_keys = [&](int block) {
    if (block > last_scored) return;
    load_tile<kBlockTokens, 128>(keys(block), kBlockTokens, [&](int row) {
      return head_address<H::kKeySize>(a.k, run.key_row + block * kBlockTokens + row, stored_head(a, run.kv_head));
    });
  };
  load_keys(1);
  for (int i = thread_index(); last_scored > 0 && i < kPooledTokens * Keys::kChunks; i += 128)
    store_pooled_query<H>(a, run, queries, i / Keys::kChunks, i % Keys::kChunks);

  TokenRanking<Count, 4> ranking(run);
  for (int block = 1; block <= last_scored; ++block) {
    Product::await_tiles();
    float logits[2][8][4];
    Product::multiply_transposed(logits, queries, keys(block));
    load_keys(block + 1);
    Product::finish(logits);
    ranking.offer(logits, a.scale, block);
  }
  ranking.store(a, run, selection);
}

/// A team of lanes takes a key. Memory latency is the bound, so a lane asks for many keys before it uses the first.
template <typename H>
KEEL_DEVICE float greatest_logit(const Attention& a, const Document& document, int kv_head, int block) {
  using Query = SingleQuery<H>;
  constexpr int kTeams = 32 / Query::kTeamLanes;
  constexpr int kAtOnce = 8 / Query::kKeyParts;
  static_assert(kBlockTokens % (kAtOnce * kTeams) == 0);
  // Rounded to 16 bits, as it is for many queries.
  const Query query(a.scale, [&](int column) {
    return widen<H::kElement>(narrow<H::kElement>(pooled_query<H>(a, document.start, kv_head, column)));
  });
  const int own_row = document.key_row + block * kBlockTokens + lane_index() / Query::kTeamLanes;
  const int head = stored_head(a, kv_head);
  float top = -kInfinity;
  for (int first = 0; first < kBlockTokens; first += kAtOnce * kTeams) {
    uint4 keys[kAtOnce][Query::kKeyParts];
    KEEL_UNROLLED (int i = 0; i < kAtOnce; ++i)
      Query::fetch(keys[i], head_address<H::kKeySize>(a.k, own_row + first + i * kTeams, head), true);
    KEEL_UNROLLED (int i = 0; i < kAtOnce; ++i) top = fmaxf(top, query.score(keys[i]));
  }
  return lanes_max<32>(top) * (1 / kLog2e);
}

constexpr int kScoringWarps = 4;

/// With few registers, so that the kernels after it find room to start.
template <typename H>
KEEL_KERNEL(32 * kScoringWarps, 8)
score_keys_kernel(Attention a, float* scores, int blocks) {
  await_inputs(a);
  const int64_t index = int64_t{block_index()} * kScoringWarps + warp_index();
  const int list = static_cast<int>(index / blocks);
  const int block = static_cast<int>(index % blocks);
  const Document document = list < a.layout.count * a.kv_heads ? open_document(a, list / a.kv_heads) : Document{};
  const int current = document.position / kBlockTokens;
  if (document.length == 0 || block > current) return await_previous_kernel();
  const float score =
      is_always_chosen(block, current) ? kInfinity : score_of(greatest_logit<H>(a, document, list % a.kv_heads, block));
  await_previous_kernel();
  if (lane_index() == 0) scores[index] = score;
}

}  // namespace

void choose_blocks_by_keys(const Attention& selected, const Selection& selection, Stream stream) {
  if (hopper::takes(selected)) return hopper::choose_blocks_by_keys(selected, selection, stream);
  with_heads(selected, [&](auto heads) {
    using H = decltype(heads);
    const Grid grid{piece_count(selected.layout, kPooledTokens) * selected.kv_heads, 128,
                    2 * H::kKeySize * (kPooledTokens + 2 * kBlockTokens)};
    launch("choose_by_keys",
           selection.count > 16 ? choose_by_keys_kernel<H, kMaxSelected> : choose_by_keys_kernel<H, 16>, grid, stream,
           selected, selection);
  });
}

void score_decoded_keys(const Attention& selected, float* scores, Stream stream) {
  with_heads(selected, [&](auto heads) {
    using H = decltype(heads);
    const int blocks = scored_blocks(selected.layout);
    const int64_t warps = int64_t{selected.layout.count} * selected.kv_heads * blocks;
    launch("score_keys", score_keys_kernel<H>,
           {.blocks = (warps + kScoringWarps - 1) / kScoringWarps,
            .threads = 32 * kScoringWarps,
            .shared_bytes = 0,
            .starts_early = true},
           stream, selected, scores, blocks);
  });
}

}  // namespace keel::kernels
