#pragma once

#include "kernels/attention/attention.hpp"

// The selected branch runs key-major. Neighbouring tokens choose different blocks, so a tile of queries has few keys
// in common; but each block is chosen by many queries. So a thread block holds one block of keys and visits the queries
// that chose it. It writes each a partial output, and a second kernel merges a query's partial outputs in order.
//
// An entry is an index into Selection::blocks. The partial outputs are Selection::count times the size of the result,
// so the tokens are taken a slab at a time. Their memory traffic is the bound, whatever the slab's size.
namespace keel::kernels {

inline constexpr int kMaxChunkEntries = 512;
inline constexpr int kMaxChunkRows = 4096;  ///< Entries times Attention::group.

/// The part of a list that one thread block takes.
struct Chunk {
  int32_t begin;  ///< In BlockLists::entries.
  int32_t count;  ///< 0 if the thread block has no work.
  int32_t kv_head;
  int32_t key_row;
  int32_t keys;
  int32_t diagonal;  ///< The query row at the first key's position.
  int32_t index;     ///< Among the list's chunks.
  int32_t chunks;    ///< Of the list.
  int32_t spare;     ///< The list's first place in SelectedGradients::spare_sums.
};

/// A Selection inverted: a list of entries for each slab, key/value head and block, in that order.
struct BlockLists {
  int slab_tokens = 0;
  int slabs = 0;
  int slab_blocks = 0;  ///< No slab reaches more blocks, counted from the start of its first token's sequence.
  int lists = 0;
  int chunk_entries = 0;
  int slab_chunks = 0;  ///< A slab's lists, plus its entries / chunk_entries.

  int32_t* numbers = nullptr;        ///< Each entry's list; `lists` if it has none.
  const int64_t* entries = nullptr;  ///< Stably sorted by their numbers.
  Chunk* chunks = nullptr;           ///< [slabs, slab_chunks], zero at first.
};

/// Writes lists.numbers.
void number_entries(const Attention& attention, const BlockLists& lists, Stream stream);

/// Writes lists.chunks, given the numbers of lists.entries.
void plan_chunks(const Attention& attention, const BlockLists& lists, const int32_t* sorted_numbers, Stream stream);

/// result = the merged partial outputs (times Attention::gate in the forward pass) + each Other's weight * values.
struct PartialOutputs {
  struct Other {
    const uint16_t* values = nullptr;  ///< Optional; it may be `result`.
    const float* weight = nullptr;     ///< Optional: [tokens, heads].
  };

  uint16_t* values = nullptr;  ///< Room for [a slab's entries, group, size of the result].
  float* lse = nullptr;        ///< In the forward pass, room for [a slab's entries, group].
  Other others[2];
  uint16_t* result = nullptr;  ///< Optional in the forward pass, which writes Attention::out and lse too.
};

void selected_forward(const Attention& attention, const BlockLists& lists, const PartialOutputs& partials,
                      Stream stream);

struct SelectedGradients {
  Rows d_out;
  const float* statistics = nullptr;
  uint16_t* dk = nullptr;
  uint16_t* dv = nullptr;
  float* sums = nullptr;        ///< [key_rows, kv_heads, key_size + value_size], zero at first.
  float* spare_sums = nullptr;  ///< Room for [a slab's entries / chunk_entries, kBlockTokens, key_size + value_size].
};

/// The result of `partials` is the gradient of the queries.
void selected_backward(const Attention& attention, const BlockLists& lists, const PartialOutputs& partials,
                       const SelectedGradients& gradients, Stream stream);

}  // namespace keel::kernels
