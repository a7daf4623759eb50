#pragma once

// Stands in for src/kernels/common/primitives.cuh, so that the kernels' own source runs on the CPU. The fragment
// layouts follow NVIDIA's PTX ISA manual.

#include <c10/util/Float8_e4m3fn.h>
#include <c10/util/Float8_e5m2.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <utility>

#include "core/error.hpp"
#include "kernels/common/launch.hpp"
#include "threads.hpp"

#define KEEL_DEVICE inline
#define KEEL_GRID_CONSTANT const
#define KEEL_UNROLLED for
#define KEEL_KERNEL(threads, blocks_per_sm) void

namespace keel::kernels {

// NOLINTBEGIN(readability-identifier-naming): CUDA's names.
struct alignas(8) float2 {
  float x, y;
};
struct alignas(16) float4 {
  float x, y, z, w;
};
struct alignas(8) uint2 {
  uint32_t x, y;
};
struct alignas(16) uint4 {
  uint32_t x, y, z, w;
};
// NOLINTEND(readability-identifier-naming)

using emulator::block_count;
using emulator::block_index;
using emulator::Grid;

using emulator::sync_block;
using emulator::thread_index;
using emulator::wait_copies;
using std::max;
using std::min;

inline constexpr bool kHopper = KEEL_EMULATE_HOPPER;

struct DeviceInfo {
  bool hopper;
  int multiprocessors;
};

inline DeviceInfo device_info() { return {kHopper, 7}; }

inline float rsqrtf(float x) { return 1 / std::sqrt(x); }
inline float fast_log2(float x) { return std::log2(x); }
inline void prefetch(const void* /*address*/) {}
inline void let_next_kernel_start() {}
inline void await_previous_kernel() {}
inline void acquire_awaited() {}
inline void atomic_max(float& word, float value) { word = std::max(word, value); }
inline void sync_warp() { emulator::gather(0); }
inline uint32_t float_bits(float x) { return std::bit_cast<uint32_t>(x); }
inline int popcount(uint32_t bits) { return std::popcount(bits); }
inline int lowest_bit(uint32_t bits) { return std::countr_zero(bits); }
inline int atomic_add(int& word, int value) { return std::exchange(word, word + value); }
inline void atomic_or(uint32_t& word, uint32_t bits) { word |= bits; }
inline float fast_divide(float a, float b) { return a / b; }
inline float fast_exp2(float x) { return std::exp2(x); }

inline uint32_t byte_permute(uint32_t low, uint32_t high, uint32_t places) {
  uint32_t result = 0;
  for (int i = 0; i < 4; ++i) result |= ((uint64_t{high} << 32 | low) >> 8 * (places >> 4 * i & 7) & 0xff) << 8 * i;
  return result;
}

inline float2 unpack_e4m3(uint32_t pair) {
  const auto value = [](uint8_t bits) -> float { return c10::Float8_e4m3fn(bits, c10::Float8_e4m3fn::from_bits()); };
  return {value(pair), value(pair >> 8)};
}

template <bool E5m2>
uint32_t pack_fp8(float a, float b, float c, float d) {
  using Format = std::conditional_t<E5m2, c10::Float8_e5m2, c10::Float8_e4m3fn>;
  const float largest = std::numeric_limits<Format>::max();
  const auto bits = [&](float x) -> uint32_t { return Format(std::clamp(x, -largest, largest)).x; };
  return bits(a) | bits(b) << 8 | bits(c) << 16 | bits(d) << 24;
}

inline uint32_t ballot(bool vote) {
  const bool* votes = emulator::gather(vote);
  uint32_t bits = 0;
  for (int lane = 0; lane < 32; ++lane) bits |= static_cast<uint32_t>(votes[lane]) << lane;
  return bits;
}

template <typename T>
T load_streaming(const T* source) {
  return *source;
}

template <typename T>
void store_streaming(T* target, const T& value) {
  *target = value;
}

template <typename T>
T shuffle(T value, int lane) {
  return emulator::gather(value)[lane];
}

template <typename T>
T shuffle_xor(T value, int bits) {
  return shuffle(value, (thread_index() & 31) ^ bits);
}

template <typename T>
T& shared(int offset) {
  return *reinterpret_cast<T*>(emulator::shared_memory(offset, sizeof(T)));
}

template <int Bytes>
void copy_async(int offset, const void* source, bool valid) {
  emulator::start_copy(offset, valid ? source : nullptr, Bytes);
}

template <bool Transposed>
void ldmatrix(uint32_t (&out)[4], int offset) {
  using Row = std::array<uint16_t, 8>;
  const Row* rows = emulator::gather(shared<Row>(offset));
  const int row = (thread_index() & 31) / 4;
  const int column = 2 * (thread_index() & 3);
  for (int i = 0; i < 4; ++i) {
    const Row* matrix = &rows[ptrdiff_t{8} * i];
    out[i] = Transposed ? matrix[column][row] | static_cast<uint32_t>(matrix[column + 1][row]) << 16
                        : matrix[row][column] | static_cast<uint32_t>(matrix[row][column + 1]) << 16;
  }
}

template <Element E>
uint32_t pack(float low, float high) {
  return emulator::to_16_bits(E, low) | static_cast<uint32_t>(emulator::to_16_bits(E, high)) << 16;
}

template <Element E>
float2 unpack(uint32_t pair) {
  return {emulator::from_16_bits(E, pair & 0xffff), emulator::from_16_bits(E, pair >> 16)};
}

template <Element E>
void mma(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  using Fragments = std::array<float2, 6>;
  const Fragments* lanes = emulator::gather(
      Fragments{unpack<E>(a[0]), unpack<E>(a[1]), unpack<E>(a[2]), unpack<E>(a[3]), unpack<E>(b0), unpack<E>(b1)});
  const int lane = thread_index() & 31;
  for (int i = 0; i < 4; ++i) {
    const Fragments* row = lanes + (lane & ~3);
    const Fragments* column = lanes + ptrdiff_t{4} * (2 * (lane & 3) + i % 2);
    for (int k = 0; k < 8; ++k) {
      const float2 left = row[k % 4][i / 2 + 2 * (k / 4)];
      const float2 right = column[k % 4][4 + k / 4];
      c[i] += left.x * right.x + left.y * right.y;
    }
  }
}

template <typename... Parameters>
void launch(const char* name, void (*kernel)(Parameters...), Grid grid, Stream, const Parameters&... arguments) {
  emulator::run(name, grid, kHopper, [&] { kernel(arguments...); });
}

template <typename Kernel>
int resident_clusters(const char* /*name*/, Kernel /*kernel*/, Grid grid) {
  return device_info().multiprocessors / grid.cluster;
}

}  // namespace keel::kernels
