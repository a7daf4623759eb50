#pragma once

// Single-query decode: the forward pass for one query per document. A thread block's warps split the keys of one query
// head, and merge their partial outputs at the end. If the heads are too few to fill the GPU, several thread blocks
// split the keys first, as in Flash-Decoding. If they fit in one of Hopper's clusters, its first block merges their
// outputs; otherwise a second kernel does.

#include "kernels/attention/single_query.cuh"
#include "kernels/common/hopper_primitives.cuh"

namespace keel::kernels {

template <typename H, int Threads>
struct DecodeShape : H {
  static constexpr int kThreads = Threads;
  static constexpr int kPartFloats = H::kValueSize + kDecodePartExtra;
};

/// An output that is not yet divided by the softmax's denominator.
struct DecodedPart {
  Vec8 out;
  float row_max;
  float total;
};

template <typename S>
KEEL_DEVICE void store_part(float* target, int column, const DecodedPart& part) {
  store(target + column, part.out);
  if (column == 0) *reinterpret_cast<float2*>(target + S::kValueSize) = {part.row_max, part.total};
}

/// The `column` and the seven after it of `count` parts, each of which has its output, maximum and denominator.
template <typename S>
KEEL_DEVICE DecodedPart merge_parts(const float* parts, int count, int column) {
  constexpr int kAtOnce = 8;
  DecodedPart merged{{}, -kInfinity, 0};
  for (int first = 0; first < count; first += kAtOnce) {
    DecodedPart some[kAtOnce];
    float top = merged.row_max;
    KEEL_UNROLLED (int i = 0; i < kAtOnce; ++i) {
      const float* part = parts + int64_t{min(first + i, count - 1)} * S::kPartFloats;
      some[i] = {load(part + column), first + i < count ? part[S::kValueSize] : -kInfinity, part[S::kValueSize + 1]};
      top = fmaxf(top, some[i].row_max);
    }
    DecodedPart sum{{}, top, 0};
    const auto add = [&](const DecodedPart& part) {
      const float weight = top == -kInfinity ? 0 : fast_exp2(part.row_max - top);
      sum.total += weight * part.total;
      add_scaled(sum.out, weight, part.out);
    };
    add(merged);
    KEEL_UNROLLED (const DecodedPart& part : some) add(part);
    merged = sum;
  }
  return merged;
}

template <typename S>
KEEL_DEVICE void write_decoded(const Attention& a, uint16_t* mixed, int64_t number, int column,
                               const DecodedPart& whole) {
  const int64_t at = number * S::kValueSize + column;
  const float inverse = whole.total == 0 ? 0 : 1 / whole.total;
  if (column == 0) a.lse[number] = whole.total == 0 ? kInfinity : whole.row_max + log2f(whole.total);
  store_scaled<S::kElement>(a.out + at, inverse, whole.out, false);
  if (a.gate != nullptr) store_scaled<S::kElement>(mixed + at, a.gate[number] * inverse, whole.out, a.accumulate);
}

/// Brings the last keys and values of a cached document into the L2 cache: 64 values for each thread of the head's
/// blocks. The position may still be the old one, which costs only time.
template <typename S>
KEEL_DEVICE void prefetch_keys(const Attention& a, int document, int kv_head) {
  constexpr int kLines = (S::kValueSize + 63) / 64;
  const int position = a.layout.position[document * a.layout.position_stride];
  const int keys = complete_keys(a.band, min(max(position, 0) + 1, a.layout.capacity));
  const int line = block_index() % a.decode_parts * S::kThreads + thread_index();
  if (line / kLines >= min(keys, a.band.window)) return;
  const int row = document * a.layout.capacity / a.band.stride + keys - 1 - line / kLines;
  prefetch(head_address<S::kKeySize>(a.k, row, kv_head) + 64 * (line % kLines));
  prefetch(head_address<S::kValueSize>(a.v, row, kv_head) + 64 * (line % kLines));
}

/// Shared memory: a part for each warp, and then one for each block of the cluster.
template <typename S>
KEEL_KERNEL(S::kThreads, 1)
decode_kernel(Attention a, uint16_t* mixed, bool clustered) {
  constexpr int kWarps = S::kThreads / 32;
  const int heads = a.kv_heads * a.group;
  const int head = block_index() / a.decode_parts % heads;
  const int kv_head = head / a.group;
  const int own_part = block_index() % a.decode_parts;
  if constexpr (kHopper) {
    if (clustered) hopper::sync_cluster();  // The first block must have started before another writes to it.
  }
  await_inputs(a, [&] {
    if (head % a.group == 0 && a.selection.blocks == nullptr && a.layout.position != nullptr)
      prefetch_keys<S>(a, block_index() / a.decode_parts / heads, kv_head);
  });
  const Document document = open_document(a, block_index() / a.decode_parts / heads);
  if (document.length == 0) return await_previous_kernel();

  SingleQuery<S> query(head_address<S::kKeySize>(a.q, document.start, head), a.scale);
  const int32_t* blocks = a.selection.blocks;
  if (blocks != nullptr) {
    blocks += (static_cast<int64_t>(document.start) * a.kv_heads + kv_head) * a.selection.count;
    await_previous_kernel();
  }
  const int first = max(document.keys - a.band.window, 0);
  const int all = blocks != nullptr ? a.selection.count * kBlockTokens : document.keys - first;
  const int share = (all + a.decode_parts - 1) / a.decode_parts;
  const int skipped = own_part * share;
  const int candidates = min(share, all - skipped);
  const auto key_of = [&](int candidate) {
    if (candidate >= candidates) return -1;
    candidate += skipped;
    if (blocks == nullptr) return first + candidate;
    const int block = blocks[candidate / kBlockTokens];
    const bool reached = block >= 0 && block <= document.position / kBlockTokens;
    if (block == -1 || !in_bounds(a, reached, BoundsFault::block_index)) return -1;
    const int key = block * kBlockTokens + candidate % kBlockTokens;
    return key < document.keys ? key : -1;
  };

  const int stored = stored_head(a, kv_head);
  query.attend(
      candidates, S::kThreads, thread_index(), key_of,
      [&](int key) { return head_address<S::kKeySize>(a.k, document.key_row + key, stored); },
      [&](int key) { return head_address<S::kValueSize>(a.v, document.key_row + key, stored); });
  const auto of_warp = [](int warp) { return &shared<float>(4 * warp * S::kPartFloats); };
  if (lane_index() < query.kTeamLanes) {
    KEEL_UNROLLED (int part = 0; part < query.kValueParts; ++part)
      store_part<S>(of_warp(warp_index()), query.column(part), {query.out[part], query.row_max, query.total});
  }
  sync_block();

  const int column = 8 * thread_index();
  const bool merges = column < S::kValueSize;
  DecodedPart merged{};
  if (merges) merged = merge_parts<S>(of_warp(0), kWarps, column);
  if constexpr (kHopper) {
    if (clustered) {
      if (merges)
        store_part<S>(&hopper::peer_shared<float>(0, 4 * (kWarps + own_part) * S::kPartFloats), column, merged);
      hopper::sync_cluster();
      if (own_part != 0) return;
      if (merges) merged = merge_parts<S>(of_warp(kWarps), a.decode_parts, column);
    }
  }
  if (!merges) return;
  await_previous_kernel();
  if (clustered || a.decode_parts == 1)
    return write_decoded<S>(a, mixed, head_number(a, document.start, 0, head), column, merged);
  store_part<S>(a.decode_partial + int64_t{block_index()} * S::kPartFloats, column, merged);
}

template <typename S>
KEEL_KERNEL(32, 1)
merge_decoded_kernel(Attention a, uint16_t* mixed) {
  let_next_kernel_start();
  await_previous_kernel();
  const int column = 8 * thread_index();
  if (column >= S::kValueSize) return;
  const int heads = a.kv_heads * a.group;
  const Document document = open_document(a, block_index() / heads);
  if (document.length == 0) return;
  const float* parts = a.decode_partial + int64_t{block_index()} * a.decode_parts * S::kPartFloats;
  write_decoded<S>(a, mixed, head_number(a, document.start, 0, block_index() % heads), column,
                   merge_parts<S>(parts, a.decode_parts, column));
}

template <typename H>
void launch_decode(const Attention& a, uint16_t* mixed, Stream stream) {
  const int64_t heads = int64_t{a.layout.count} * a.kv_heads * a.group;
  const bool clustered = a.decode_parts > 1 && a.decode_parts <= kMaxCluster && device_info().hopper;
  const auto run = [&](auto shape) {
    using S = decltype(shape);
    const Grid grid{.blocks = heads * a.decode_parts,
                    .threads = S::kThreads,
                    .shared_bytes = (S::kThreads / 32 + a.decode_parts) * 4 * S::kPartFloats,
                    .cluster = clustered ? a.decode_parts : 0,
                    .starts_early = true};
    launch("attention_decode", decode_kernel<S>, grid, stream, a, mixed, clustered);
  };
  if (a.layout.capacity <= 128) return run(DecodeShape<H, 64>{});
  if (a.decode_parts == 1 && heads < int64_t{2} * device_info().multiprocessors) return run(DecodeShape<H, 512>{});
  if (a.decode_parts == 1) return run(DecodeShape<H, 128>{});  // Several share an SM, and hide each other's waits.
  using Split = DecodeShape<H, 256>;
  run(Split{});
  if (clustered) return;
  launch("merge_decoded", merge_decoded_kernel<Split>,
         {.blocks = heads, .threads = 32, .shared_bytes = 0, .starts_early = true}, stream, a, mixed);
}

}  // namespace keel::kernels
