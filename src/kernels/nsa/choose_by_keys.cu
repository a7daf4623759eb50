// Blocks scored by their own keys: by the greatest logit of the group's pooled query. Only blocks that lie wholly
// before the previous one need a score, so nothing is masked.
//
// For many queries, a thread block takes 128 tokens and goes through the blocks. Each thread ranks the blocks of one
// token, in its registers. For one query per document, a warp scores one block, and rank_decoded_blocks() follows.

#include "kernels/attention/single_query.cuh"
#include "kernels/common/products.cuh"
#include "kernels/nsa/ranking.cuh"

namespace keel::kernels {
namespace {

constexpr int kPooledTokens = 128;
constexpr uint32_t kBlockMask = kMaxSelectionLength / kBlockTokens - 1;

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

/// One thread's best blocks so far, best first. An entry holds the upper bits of a score and then the block's number,
/// inverted, so that an equal score loses to the earlier block. 0 stands for none.
template <int Count>
struct ThreadRanking {
  KEEL_DEVICE void offer(float score, int block) {
    uint32_t entry = (float_bits(score) << 1 | kBlockMask) - block;
    // NOLINTNEXTLINE(modernize-loop-convert): nvcc would keep a long range in memory.
    KEEL_UNROLLED (int rank = 0; rank < Count; ++rank) {
      const uint32_t lower = min(entries[rank], entry);
      entries[rank] = max(entries[rank], entry);
      entry = lower;
    }
  }

  [[nodiscard]] KEEL_DEVICE int block(int rank) const {
    return entries[rank] == 0 ? -1 : static_cast<int>(~entries[rank] & kBlockMask);
  }

  uint32_t entries[Count] = {};
};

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
  const int last_scored = (run.position + run.count - 1) / kBlockTokens - 2;
  const auto load_keys = [&](int block) {
    if (block > last_scored) return;
    load_tile<kBlockTokens, 128>(keys(block), kBlockTokens, [&](int row) {
      return head_address<H::kKeySize>(a.k, run.key_row + block * kBlockTokens + row, run.kv_head);
    });
  };
  load_keys(1);
  for (int i = thread_index(); last_scored > 0 && i < kPooledTokens * Keys::kChunks; i += 128) {
    const int row = i / Keys::kChunks;
    shared<uint4>(queries.at(row, i % Keys::kChunks)) = narrow<H::kElement>(
        pooled_query<H>(a, run.start + min(row, run.count - 1), run.kv_head, 8 * (i % Keys::kChunks)));
  }

  // Four lanes share four rows of the product, and each takes one.
  const int own_row = lane_index() % 4;
  const int token = held_row<4>(own_row);
  const int current = (run.position + token) / kBlockTokens;
  ThreadRanking<Count> ranking;
  ranking.offer(kInfinity, 0);
  for (int block = max(current - 1, 1); block <= current; ++block) ranking.offer(kInfinity, block);
  for (int block = 1; block <= last_scored; ++block) {
    Product::await_tiles();
    float logits[2][8][4];
    Product::multiply_transposed(logits, queries, keys(block));
    load_keys(block + 1);
    Product::finish(logits);
    float own = 0;
    KEEL_UNROLLED (int r = 0; r < 4; ++r) {
      float top = -kInfinity;
      for_row(logits, r, [&](float& logit, int) { top = fmaxf(top, logit); });
      top = lanes_max<4>(top);
      own = r == own_row ? top : own;
    }
    if (!is_always_chosen(block, current)) ranking.offer(score_of(own * a.scale), block);
  }
  if (token >= run.count) return;
  int32_t* blocks = selection.blocks + (int64_t{run.start + token} * a.kv_heads + run.kv_head) * selection.count;
  KEEL_UNROLLED (int rank = 0; rank < Count; ++rank) {
    if (rank < selection.count) blocks[rank] = ranking.block(rank);
  }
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
  float top = -kInfinity;
  for (int first = 0; first < kBlockTokens; first += kAtOnce * kTeams) {
    uint4 keys[kAtOnce][Query::kKeyParts];
    KEEL_UNROLLED (int i = 0; i < kAtOnce; ++i)
      Query::fetch(keys[i], head_address<H::kKeySize>(a.k, own_row + first + i * kTeams, kv_head), true);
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
