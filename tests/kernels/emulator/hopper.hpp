#pragma once

#include <array>
#include <vector>

#include "threads.hpp"

// What Hopper adds. A product is computed, and a copy or message lands, only when a thread waits for it.
namespace keel::emulator {

struct Product {
  kernels::Element element;
  int pieces;
  bool add;
  bool transposed;
  float (*sums)[4];
  uint64_t right;
  uint64_t left;                                   ///< 0 if it is in `left_rows`.
  std::array<std::array<float, 16>, 2> left_rows;  ///< The thread's two.
  bool left_transposed = false;
  int fp8_byte = -1;  ///< Unless it is negative, the terms are this byte of each pair, in E4M3.
};

void start_product(const Product& product);
void commit_products();
void wait_products(int pending);

void mbarrier_init(int barrier, int arrivals);
void mbarrier_expect(int barrier, int bytes);
void mbarrier_arrive_at(int rank, int barrier);
void mbarrier_wait(int barrier, unsigned parity);
void sync_first(int threads);
void sync_cluster();
char* peer_memory(int rank, int offset, int bytes);

/// Starts writing `bytes` in the cluster's block `rank`, or in the thread's own if that is negative.
void deliver(int rank, int offset, std::vector<char> bytes, int barrier);

void send_floats(float* target, int offset, int bytes, bool adds);
void set_when_sent(int& word, int value);
void await_value(const int& word, int value);

/// Where the 128-byte swizzle puts an address.
inline int swizzled(int address) { return address ^ ((address >> 3) & 0x70); }

}  // namespace keel::emulator
