// Inverts a Selection into lists and chunks. Blocks are numbered as find_piece() does, or in a cache by their place
// there; that number is a block's slot.

#include "kernels/attention/key_tiles.cuh"
#include "kernels/nsa/selection.hpp"

namespace keel::kernels {
namespace {

constexpr int kListThreads = 128;

/// The slot of the first block of the sequence in which `slab` begins.
KEEL_DEVICE int first_slot(const Layout& layout, const BlockLists& lists, int slab) {
  if (layout.position != nullptr) return 0;
  const int sequence = slab * lists.slab_tokens / layout.longest;
  return sequence * layout.longest / kBlockTokens + sequence * (layout.count / (layout.tokens / layout.longest));
}

KEEL_DEVICE KeyTile keys_in_slot(const Attention& a, int slot, int kv_head) {
  if (a.layout.position == nullptr) return find_keys(a, kBlockTokens, slot, kv_head);
  const Document document = open_document(a, slot / scored_blocks(a.layout));
  const int first = slot % scored_blocks(a.layout) * kBlockTokens;
  return {document, kv_head, first, min(kBlockTokens, document.keys - first)};
}

/// A thread block takes 64 tokens.
KEEL_KERNEL(kListThreads, 1) number_entries_kernel(Attention a, BlockLists lists) {
  const Piece piece = find_piece(a.layout.offsets, a.layout.count, kBlockTokens, block_index() / a.kv_heads);
  const Document document = open_document(a, piece.range);
  const int kv_head = block_index() % a.kv_heads;
  const int first = piece.index * kBlockTokens;
  const int count = first < 0 ? 0 : min(kBlockTokens, document.length - first);
  const int slot_of_start =
      a.layout.position != nullptr ? piece.range * scored_blocks(a.layout) : block_index() / a.kv_heads - piece.index;
  for (int i = thread_index(); i < count * a.selection.count; i += kListThreads) {
    const int token = document.start + first + i / a.selection.count;
    const int current = (document.position + first + i / a.selection.count) / kBlockTokens;
    const int entry = (token * a.kv_heads + kv_head) * a.selection.count + i % a.selection.count;
    const int block = a.selection.blocks[entry];
    const int slab = token / lists.slab_tokens;
    lists.numbers[entry] = block == -1 || !in_bounds(a, block >= 0 && block <= current, BoundsFault::block_index)
                               ? lists.lists
                               : (slab * a.kv_heads + kv_head) * lists.slab_blocks + slot_of_start + block -
                                     first_slot(a.layout, lists, slab);
  }
}

KEEL_KERNEL(kListThreads, 1) plan_chunks_kernel(Attention a, BlockLists lists, const int32_t* sorted) {
  const int list = block_index() * kListThreads + thread_index();
  if (list >= lists.lists) return;
  const int slab_lists = a.kv_heads * lists.slab_blocks;
  const int slab = list / slab_lists;

  // How many entries come before the slab, the list and the next list. Three binary searches overlap their loads.
  const int wanted[3] = {slab * slab_lists, list, list + 1};
  const int entries = a.layout.tokens * a.kv_heads * a.selection.count;
  int before[3] = {};
  for (int step = 1 << 30; step > 0; step /= 2) {
    KEEL_UNROLLED (int i = 0; i < 3; ++i) {
      if (step <= entries - before[i] && sorted[before[i] + step - 1] < wanted[i]) before[i] += step;
    }
  }
  const int count = before[2] - before[1];
  if (count == 0) return;

  const KeyTile keys = keys_in_slot(a, first_slot(a.layout, lists, slab) + list % lists.slab_blocks,
                                    list / lists.slab_blocks % a.kv_heads);
  const int chunks = (count - 1) / lists.chunk_entries + 1;
  const auto start = [&](int i) { return static_cast<int>(static_cast<int64_t>(count) * i / chunks); };
  const int spare = (before[1] - before[0]) / lists.chunk_entries;
  const int first = spare + list % slab_lists;
  if (!in_bounds(a, keys.count > 0 && first + chunks <= lists.slab_chunks, BoundsFault::list_entry)) return;
  const int diagonal = keys.document.start - keys.document.position + keys.first;
  for (int i = 0; i < chunks; ++i) {
    lists.chunks[static_cast<int64_t>(slab) * lists.slab_chunks + first + i] = {before[1] + start(i),
                                                                                start(i + 1) - start(i),
                                                                                keys.kv_head,
                                                                                keys.row(0),
                                                                                keys.count,
                                                                                diagonal,
                                                                                i,
                                                                                chunks,
                                                                                spare};
  }
}

}  // namespace

void number_entries(const Attention& a, const BlockLists& lists, Stream stream) {
  launch("number_entries", number_entries_kernel, {int64_t{key_slots(a, kBlockTokens)} * a.kv_heads, kListThreads, 0},
         stream, a, lists);
}

void plan_chunks(const Attention& a, const BlockLists& lists, const int32_t* sorted_numbers, Stream stream) {
  launch("plan_chunks", plan_chunks_kernel, {divide_up(lists.lists, kListThreads), kListThreads, 0}, stream, a, lists,
         sorted_numbers);
}

}  // namespace keel::kernels
