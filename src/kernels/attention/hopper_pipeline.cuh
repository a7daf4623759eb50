#pragma once

// Warp specialization for Hopper's attention kernels (after Shah et al., "FlashAttention-3", 2024). A block's last
// warpgroup is the producer: it only issues TMA loads, and gives its registers to the consumers, which compute.

#include "kernels/attention/documents.cuh"
#include "kernels/common/hopper_stages.cuh"

namespace keel::kernels::hopper {

// Whether the kernels below take this on this GPU.
inline bool takes_heads(int size) { return (size == 64 || size == 128) && device_info().hopper; }
inline bool takes(const Attention& a) {
  return a.selection.blocks == nullptr && a.layout.longest >= 64 && takes_heads(a.key_size);
}

/// The backward pass divides the work by keys alone, and needs about two pieces of 128 for each multiprocessor.
inline constexpr int kKeysToFillABlock = 240;

void attention_forward(const Attention& a, uint16_t* mixed, Stream stream);
void attention_backward(const Attention& a, const AttentionGradients& g, Stream stream);

/// `Consumers` warpgroups compute, on 64 rows each.
template <Element E, int Size, int Consumers>
struct Warpgroups {
  static constexpr Element kElement = E;
  static constexpr int kSize = Size;
  static constexpr int kConsumers = Consumers;
  static constexpr int kWarps = 4 * Consumers;
  static constexpr int kThreads = 32 * kWarps + 128;
  static constexpr int kRows = 64 * Consumers;
};

/// Calls `action(Warpgroups)`. Heads of 64 get `Consumers64` consumers: a third hides more of the softmax, if the
/// registers allow.
template <int Consumers64, typename Action>
void with_warpgroups(const Attention& a, const Action& action) {
  with_element(a.element, [&](auto element) {
    constexpr Element kE = decltype(element)::value;
    if (a.key_size == 128) return action(Warpgroups<kE, 128, 2>{});
    action(Warpgroups<kE, 64, Consumers64>{});
  });
}

/// Runs `produce(warp)` in the last warpgroup and `consume(warpgroup)` in the others.
template <typename T, int ProducerRegisters = T::kConsumers == 2 ? 24 : 32, typename Produce, typename Consume>
KEEL_DEVICE void specialize_warps(const Produce& produce, const Consume& consume) {
  fence_proxy_async();
  sync_block();
  const int warp = shuffle(warp_index(), 0);  // Tells the compiler that a warp does not diverge here.
  if (warp >= T::kWarps) {
    dealloc_registers<ProducerRegisters>();
    produce(warp - T::kWarps);
  } else {
    alloc_registers<(512 - ProducerRegisters) / T::kConsumers / 8 * 8>();
    consume(warp / 4);
  }
}

/// Starts product = left * right^T. `left(k)` gives the 16 columns from k on, in either form.
template <Element E, int Width, typename Left>
KEEL_DEVICE void start_transposed(float (&product)[1][8][4], const Left& left, Panels<64, Width> right) {
  wgmma_fence();
  wgmma<E, 8, false, false>(product[0], left(0), right.operand(0, 0));
  KEEL_UNROLLED (int k = 16; k < Width; k += 16) wgmma<E, 8, true, false>(product[0], left(k), right.operand(0, k));
  wgmma_commit();
}

/// Starts sum += left * right.
template <Element E, int Width>
KEEL_DEVICE void start_sum(float (&sum)[1][Width / 8][4], uint32_t (&left)[1][4][4], Panels<64, Width> right) {
  fence_operand(left);
  fence_operand(sum);
  wgmma_fence();
  KEEL_UNROLLED (int k = 0; k < 4; ++k) wgmma<E, Width / 8, true, true>(sum[0], left[0][k], right.operand(16 * k, 0));
  wgmma_commit();
}

struct TensorMaps {
  TensorMap q, k, v, d_out;
};

/// For tiles of `query_rows` (token, head) pairs and of `keys` keys.
inline TensorMaps map_tensors(const Attention& a, const Rows& d_out, int query_rows, int keys) {
  const auto of_queries = [&](const Rows& source) {
    return make_tensor_map(source, a.layout.tokens, a.kv_heads * a.group, a.key_size, query_rows / a.group, a.group);
  };
  const auto of_keys = [&](const Rows& source) {
    return make_tensor_map(source, a.key_rows, a.kv_heads, a.key_size, keys, 1);
  };
  return {of_queries(a.q), of_keys(a.k), of_keys(a.v), d_out.data != nullptr ? of_queries(d_out) : TensorMap{}};
}

}  // namespace keel::kernels::hopper
