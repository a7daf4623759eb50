#pragma once

// The forward pass for one query per document. A matrix instruction would have nothing to fill its rows with, and
// the time goes into waiting for memory. So each query head gets a thread block, whose teams of a few lanes each take
// their own keys, several at once, and merge their softmaxes at the end.

#include "kernels/documents.cuh"

namespace keel::kernels {

template <typename H, int Threads>
struct DecodeShape : H {
  static constexpr int kThreads = Threads;
  static constexpr int kTeamLanes = H::kKeySize == 32 ? 4 : 8;
  static constexpr int kTeams = Threads / kTeamLanes;
  static constexpr int kKeyParts = H::kKeySize / (8 * kTeamLanes);
  static constexpr int kValueParts = H::kValueSize / (8 * kTeamLanes);
  static constexpr int kKeysAtOnce = 4;
  static constexpr int kWarpBytes = 4 * (H::kValueSize + 4);  // A warp's output, peak and total.
};

template <typename S>
KEEL_KERNEL(S::kThreads, 1) decode_kernel(Attention a, uint16_t* mixed) {
  constexpr Element kE = S::kElement;
  const int heads = a.kv_heads * a.group;
  const int head = block_index() % heads;
  const int kv_head = head / a.group;
  const Document document = open_document(a, block_index() / heads);
  if (document.length == 0) return;

  const int32_t* blocks = a.selection.blocks;
  if (blocks != nullptr) blocks += (static_cast<int64_t>(document.start) * a.kv_heads + kv_head) * a.selection.count;
  const int first = max(document.keys - a.band.window, 0);
  const int candidates = blocks != nullptr ? a.selection.count * kBlockTokens : document.keys - first;
  const auto key_of = [&](int candidate) {
    if (candidate >= candidates) return -1;
    if (blocks == nullptr) return first + candidate;
    const int block = blocks[candidate / kBlockTokens];
    const bool reached = block >= 0 && block <= document.position / kBlockTokens;
    if (block == -1 || !in_bounds(a, reached, BoundsFault::block_index)) return -1;
    const int key = block * kBlockTokens + candidate % kBlockTokens;
    return key < document.keys ? key : -1;
  };
  const auto column = [](int part) { return 8 * (part * S::kTeamLanes + lane_index() % S::kTeamLanes); };

  Eight query[S::kKeyParts];
  KEEL_UNROLL for (int part = 0; part < S::kKeyParts; ++part) {
    query[part] = load<kE>(head_address<S::kKeySize>(a.q, document.start, head) + column(part));
  }
  Eight out[S::kValueParts] = {};
  float peak = -kInfinity;
  float total = 0;
  const auto raise_peak = [&](float top) {
    const float decay = top == -kInfinity ? 0 : fast_exp2(peak - top);
    peak = top;
    total *= decay;
    KEEL_UNROLL for (int i = 0; i < 8 * S::kValueParts; ++i) out[i / 8].at[i % 8] *= decay;
  };

  for (int round = 0; round < candidates; round += S::kTeams * S::kKeysAtOnce) {
    int key[S::kKeysAtOnce];
    uint4 keys[S::kKeysAtOnce][S::kKeyParts];
    uint4 values[S::kKeysAtOnce][S::kValueParts];
    KEEL_UNROLL for (int i = 0; i < S::kKeysAtOnce; ++i) key[i] = key_of(round + i * S::kTeams + thread_index() / S::kTeamLanes);
    KEEL_UNROLL for (int i = 0; i < S::kKeysAtOnce; ++i) {
      const int row = document.key_row + key[i];
      KEEL_UNROLL for (int part = 0; part < S::kKeyParts; ++part) {
        keys[i][part] = key[i] < 0 ? uint4{} : load_bits(head_address<S::kKeySize>(a.k, row, kv_head) + column(part));
      }
      KEEL_UNROLL for (int part = 0; part < S::kValueParts; ++part) {
        values[i][part] = key[i] < 0 ? uint4{} : load_bits(head_address<S::kValueSize>(a.v, row, kv_head) + column(part));
      }
    }
    float scores[S::kKeysAtOnce];
    float top = peak;
    KEEL_UNROLL for (int i = 0; i < S::kKeysAtOnce; ++i) {
      float score = 0;
      KEEL_UNROLL for (int part = 0; part < S::kKeyParts; ++part) score += dot(query[part], widen<kE>(keys[i][part]));
      score = lanes_sum<S::kTeamLanes>(score) * a.scale * kLog2e;
      scores[i] = key[i] < 0 ? -kInfinity : score;
      top = fmaxf(top, scores[i]);
    }
    raise_peak(top);
    KEEL_UNROLL for (int i = 0; i < S::kKeysAtOnce; ++i) {
      const float weight = key[i] < 0 ? 0 : fast_exp2(scores[i] - peak);
      total += weight;
      KEEL_UNROLL for (int part = 0; part < S::kValueParts; ++part) add_scaled(out[part], weight, widen<kE>(values[i][part]));
    }
  }

  KEEL_UNROLL for (int bit = S::kTeamLanes; bit < 32; bit *= 2) {
    raise_peak(fmaxf(peak, from_lane_xor(peak, bit)));
    total += from_lane_xor(total, bit);
    KEEL_UNROLL for (int i = 0; i < 8 * S::kValueParts; ++i) out[i / 8].at[i % 8] += from_lane_xor(out[i / 8].at[i % 8], bit);
  }
  const auto of_warp = [](int warp) { return &shared<float>(warp * S::kWarpBytes); };
  if (lane_index() < S::kTeamLanes) {
    KEEL_UNROLL for (int part = 0; part < S::kValueParts; ++part) store(of_warp(warp_index()) + column(part), out[part]);
  }
  if (lane_index() == 0) *reinterpret_cast<float2*>(of_warp(warp_index()) + S::kValueSize) = {peak, total};
  sync_block();

  const int own_column = 8 * thread_index();
  if (own_column >= S::kValueSize) return;
  for (int warp = 0; warp < S::kThreads / 32; ++warp) peak = fmaxf(peak, of_warp(warp)[S::kValueSize]);
  Eight merged{};
  total = 0;
  for (int warp = 0; warp < S::kThreads / 32; ++warp) {
    const float weight = peak == -kInfinity ? 0 : fast_exp2(of_warp(warp)[S::kValueSize] - peak);
    total += weight * of_warp(warp)[S::kValueSize + 1];
    add_scaled(merged, weight, load(of_warp(warp) + own_column));
  }
  const int64_t number = head_number(a, document.start, 0, head);
  const int64_t at = number * S::kValueSize + own_column;
  const float inverse = total == 0 ? 0 : 1 / total;
  if (own_column == 0) a.lse[number] = total == 0 ? kInfinity : peak + log2f(total);
  store_scaled<kE>(a.out + at, inverse, merged, false);
  if (a.gate != nullptr) store_scaled<kE>(mixed + at, a.gate[number] * inverse, merged, a.accumulate);
}

template <typename H>
void launch_decode(const Attention& a, uint16_t* mixed, Stream stream) {
  const auto run = [&](auto shape) {
    using S = decltype(shape);
    const Grid grid{int64_t{a.layout.count} * a.kv_heads * a.group, S::kThreads, S::kThreads / 32 * S::kWarpBytes};
    launch("attention_decode", decode_kernel<S>, grid, stream, a, mixed);
  };
  if (a.layout.capacity <= 128) return run(DecodeShape<H, 64>{});
  run(DecodeShape<H, 512>{});
}

}  // namespace keel::kernels
