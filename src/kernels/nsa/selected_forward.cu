// A partial output is a query's attention over one block alone. They are merged by their lse, as in Flash-Decoding.

#include "kernels/nsa/partial_outputs.cuh"

namespace keel::kernels {
namespace {

/// Shared memory: keys and values, two stages of queries, the chunk's entries.
template <typename H>
struct ForwardShape : H {
  static constexpr int kStages = 128 * (H::kKeySize + H::kValueSize);
  static constexpr int kStageBytes = 128 * H::kKeySize;
  static constexpr int kEntries = kStages + 2 * kStageBytes;
  static constexpr int kSharedBytes = kEntries + ChunkRows::kBytes;
  static_assert(kSharedBytes <= kMaxSharedBytes);
};

template <typename S>
KEEL_KERNEL(128, S::kKeySize <= 64 ? 4 : 3)
selected_forward_kernel(Attention a, BlockLists lists, Slab slab, PartialOutputs partials, int parts) {
  using Product = Products<S::kElement, 4, S::kKeySize>;
  // This pass keeps no sums, so a long chunk can be cut up for a more even load.
  Chunk chunk = slab.chunks[block_index() / parts];
  const int part_entries = (lists.chunk_entries + parts - 1) / parts;
  const int skipped = block_index() % parts * part_entries;
  chunk.begin += skipped;
  chunk.count = min(chunk.count - skipped, part_entries);
  if (chunk.count <= 0) return;
  load_key_tile<S>(a, keys_of(chunk));
  const Tile<S::kKeySize> keys{0};
  const Tile<S::kValueSize> values{keys.from_row(64).start};
  const ChunkRows rows(a, lists, slab, chunk, S::kEntries);
  const auto queries = [](int round) { return Tile<S::kKeySize>{S::kStages + (round & 1) * S::kStageBytes}; };

  rows.load(0, queries(0));
  Product::await_tiles();
  for (int round = 0; round < rows.rounds(); ++round) {
    float scores[1][8][4];
    Product::multiply_transposed(scores, queries(round), keys);
    if (round + 1 < rows.rounds()) rows.load(round + 1, queries(round + 1));
    Product::finish(scores);
    if (rows.last_key_of(round, 0) < 63) {
      mask_keys(scores, {rows.last_key_of(round, held_row<4>(0)), rows.last_key_of(round, held_row<4>(1))}, kAllKeys);
    }
    OnlineSoftmax<1> softmax(a.scale);
    softmax.exponentiate(scores);
    const float lse[2] = {softmax.finish_row(scores, 0), softmax.finish_row(scores, 1)};
    float out[1][S::kValueSize / 8][4] = {};
    Product::multiply_add(out, scores, values);
    Product::finish(out);
    Product::await_tiles();  // Its fence would wait for the stores, if they came first.
    KEEL_UNROLLED (int r = 0; r < 2; ++r) {
      if (first_held_column() == 0 && rows.has(round, held_row<4>(r)))
        partials.lse[rows.partial(round, held_row<4>(r))] = lse[r];
    }
    rows.store<S::kElement, S::kValueSize>(round, out, 0, partials.values);
  }
}

template <Element E, int Size>
KEEL_KERNEL(kMergeThreads, 3)
merge_outputs_kernel(Attention a, BlockLists lists, Slab slab, PartialOutputs partials) {
  const Merge<E, Size> merge(a, lists, slab, block_index());
  const float row_max = merge.greatest([&](int partial) { return partials.lse[partial]; });
  float total = 0;
  const Vec8 sum =
      merge.sum(partials.values, total, [&](int partial) { return fast_exp2(partials.lse[partial] - row_max); });
  if (!merge.writes) return;
  const float inverse = total == 0 ? 0 : fast_divide(1, total);
  if (merge.column == 0) a.lse[merge.number] = total == 0 ? kInfinity : row_max + fast_log2(total);
  store_scaled<E>(a.out + merge.number * Size + merge.column, inverse, sum, false);
  if (a.gate != nullptr) merge.mix(partials, a.gate[merge.number] * inverse, sum);
}

}  // namespace

void selected_forward(const Attention& a, const BlockLists& lists, const PartialOutputs& partials, Stream stream) {
  const int parts = std::clamp(lists.chunk_entries * a.group / 512, 1, 4);
  with_heads(a, [&](auto heads) {
    using S = ForwardShape<decltype(heads)>;
    for (int i = 0; i < lists.slabs; ++i) {
      const Slab slab = slab_of(a, lists, i);
      launch("selected_forward", selected_forward_kernel<S>, {int64_t{parts} * lists.slab_chunks, 128, S::kSharedBytes},
             stream, a, lists, slab, partials, parts);
      launch("merge_outputs", merge_outputs_kernel<S::kElement, S::kValueSize>,
             {merge_blocks<S::kValueSize>(a, slab), kMergeThreads, 0}, stream, a, lists, slab, partials);
    }
  });
}

}  // namespace keel::kernels
