#pragma once

// Stands in for src/kernels/common/hopper_primitives.cuh.

#include "hopper.hpp"
#include "kernels/common/primitives.cuh"

namespace keel::kernels::hopper {

using emulator::await_value;
using emulator::mbarrier_arrive_at;
using emulator::mbarrier_expect;
using emulator::mbarrier_init;
using emulator::mbarrier_wait;
using emulator::send_floats;
using emulator::set_when_sent;
using emulator::sync_cluster;

inline void fence_proxy_async() {}
inline void wgmma_fence() {}
inline void wgmma_commit() { emulator::commit_products(); }
inline void mbarrier_arrive(int barrier) { mbarrier_expect(barrier, 0); }

template <typename T>
void fence_register(T& /*value*/) {}

template <int Count>
void dealloc_registers() {}

template <int Count>
void alloc_registers() {}

template <int Threads>
void sync_first() {
  emulator::sync_first(Threads);
}

template <int Pending>
void wgmma_wait() {
  emulator::wait_products(Pending);
}

inline uint64_t wgmma_descriptor(int offset, int to_next_rows, int to_next_columns) {
  require(offset % 1024 == 0, "a swizzled tile starts at ", offset);
  return uint64_t{1} << 62 | static_cast<uint64_t>(to_next_rows >> 4) << 32 | to_next_columns >> 4 << 16 | offset >> 4;
}

template <Element E, int N, bool Add, bool Transposed>
void wgmma(float (*c)[4], uint64_t a, uint64_t b) {
  emulator::start_product({E, N, Add, Transposed, c, b, a, {}, Transposed});
}

template <Element E, bool Transposed>
void product_wgmma(float (*c)[4], uint64_t a, uint64_t b, bool add) {
  emulator::start_product({E, 16, add, Transposed, c, b, a});
}

inline void fp8_wgmma(float (*c)[4], uint64_t a, uint64_t b, bool add) {
  for (const int byte : {0, 1}) emulator::start_product({{}, 16, add || byte > 0, false, c, b, a, {}, false, byte});
}

template <Element E, int N, bool Add, bool Transposed>
void wgmma(float (*c)[4], const uint32_t (&a)[4], uint64_t b) {
  const auto* row = emulator::gather(std::to_array(a)) + (thread_index() & 28);
  emulator::Product product{E, N, Add, Transposed, c, b};
  for (size_t i = 0; i < 16; ++i) {
    const float2 pair = unpack<E>(row[i % 4][i / 4]);
    product.left_rows[i / 4 % 2][i / 8 * 8 + i % 4 * 2] = pair.x;
    product.left_rows[i / 4 % 2][i / 8 * 8 + i % 4 * 2 + 1] = pair.y;
  }
  emulator::start_product(product);
}

inline void stmatrix(int offset, const uint32_t (&in)[4]) {
  const int* rows = emulator::gather(offset) + (thread_index() & 31) / 4;
  for (ptrdiff_t i = 0; i < 4; ++i) shared<uint32_t>(rows[8 * i] + 4 * (thread_index() & 3)) = in[i];
}

struct TensorMap {
  Rows source;
  int rows, size, box_rows, box_heads;
};

inline TensorMap make_tensor_map(const Rows& source, int rows, int /*heads*/, int size, int box_rows, int box_heads) {
  return {source, rows, size, box_rows, box_heads};
}

inline std::vector<char> box(int offset, const TensorMap& map, int row, int head, int column) {
  require(offset % 1024 == 0, "a swizzled box starts at ", offset);
  std::vector<char> bytes(128UL * map.box_rows * map.box_heads);
  for (int at = 0; at < std::ssize(bytes) && row + at / 128 / map.box_heads < map.rows; at += 16) {
    if (column + at % 128 / 2 >= map.size) continue;
    const int in_row = (head + at / 128 % map.box_heads) * map.size + column + at % 128 / 2;
    std::memcpy(&bytes[emulator::swizzled(at)],
                map.source.data + (row + at / 128 / map.box_heads) * map.source.stride + in_row,
                2UL * std::min(8, map.size - column - at % 128 / 2));
  }
  return bytes;
}

inline void tma_load(int offset, const TensorMap& map, int row, int head, int column, int barrier) {
  emulator::deliver(-1, offset, box(offset, map, row, head, column), barrier);
}

inline void tma_load_for_pair(int offset, const TensorMap& map, int row, int column, int barrier) {
  for (const int rank : {0, 1}) emulator::deliver(rank, offset, box(offset, map, row, 0, column), barrier);
}

template <typename T>
T& peer_shared(int rank, int offset) {
  return *reinterpret_cast<T*>(emulator::peer_memory(rank, offset, sizeof(T)));
}

inline void copy_to_peer(int rank, int offset, int bytes, int barrier) {
  const char* source = emulator::shared_memory(offset, 16);
  emulator::deliver(rank, offset, {source, source + bytes}, barrier);
}

}  // namespace keel::kernels::hopper
