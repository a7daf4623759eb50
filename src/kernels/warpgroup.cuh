#pragma once

// Hopper's matrix instruction. Four warps issue it together; it reads shared memory by itself and runs while they
// go on. Warp w gets rows 16w to 16w + 15 of the product, in the same registers as from mma.m16n8k16.

#include "kernels/primitives.cuh"

namespace keel::kernels::warpgroup {

inline constexpr bool kAvailable = true;

/// Of 8 x 64 panels with the 128-byte swizzle, whose next eight rows lie `stride` bytes on.
KEEL_DEVICE uint64_t describe(int offset, int stride) {
  const uint64_t strides = (uint64_t{1} << 32 | 1 << 16) * (stride >> 4);
  return uint64_t{1} << 62 | strides | (shared_address(offset) & 0x3ffff) >> 4;
}

/// The instruction sees what a thread wrote to shared memory only after this, and a barrier.
KEEL_DEVICE void publish() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

KEEL_DEVICE void begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
KEEL_DEVICE void commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
KEEL_DEVICE void wait() { asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory"); }

/// Keeps the compiler from moving a use of the register across begin() or wait().
KEEL_DEVICE void pin(float& value) { asm volatile("" : "+f"(value)::"memory"); }
KEEL_DEVICE void pin(uint32_t& value) { asm volatile("" : "+r"(value)::"memory"); }

// clang-format off
#define KEEL_SUMS_4(i) "+f"(c[i][0]), "+f"(c[i][1]), "+f"(c[i][2]), "+f"(c[i][3])
#define KEEL_SUMS_16(i) KEEL_SUMS_4(i), KEEL_SUMS_4(i + 1), KEEL_SUMS_4(i + 2), KEEL_SUMS_4(i + 3)
#define KEEL_FIRST_16 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define KEEL_FIRST_32 KEEL_FIRST_16 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define KEEL_WGMMA(n, operands, ...)                                                                              \
  if constexpr (E == Element::bf16) {                                                                             \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32.bf16.bf16 " operands : __VA_ARGS__);             \
  } else {                                                                                                        \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32.f16.f16 " operands : __VA_ARGS__);               \
  }

/// c[64, 8N] = a[64, 16] * b[8N, 16]^T, added to `c` if `Add`.
template <Element E, bool Add, int N>
KEEL_DEVICE void multiply_transposed(float (&c)[N][4], uint64_t a, uint64_t b) {
  static_assert(N == 4 || N == 8);
  if constexpr (N == 4) {
    KEEL_WGMMA(32, "{" KEEL_FIRST_16 "}, %16, %17, %18, 1, 1, 0, 0;", KEEL_SUMS_16(0) : "l"(a), "l"(b), "n"(int{Add}))
  } else {
    KEEL_WGMMA(64, "{" KEEL_FIRST_32 "}, %32, %33, %34, 1, 1, 0, 0;",
               KEEL_SUMS_16(0), KEEL_SUMS_16(4) : "l"(a), "l"(b), "n"(int{Add}))
  }
}

/// c[64, 64] += a[64, 16] * b[16, 64], with `a` in registers.
template <Element E>
KEEL_DEVICE void multiply_add(float (*c)[4], const uint32_t (&a)[4], uint64_t b) {
  KEEL_WGMMA(64, "{" KEEL_FIRST_32 "}, {%32, %33, %34, %35}, %36, 1, 1, 1, 1;",
             KEEL_SUMS_16(0), KEEL_SUMS_16(4) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b))
}
// clang-format on

#undef KEEL_SUMS_4
#undef KEEL_SUMS_16
#undef KEEL_FIRST_16
#undef KEEL_FIRST_32
#undef KEEL_WGMMA

}  // namespace keel::kernels::warpgroup
