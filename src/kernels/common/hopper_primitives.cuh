#pragma once

// What only sm_90a has: wgmma, the tensor memory accelerator (TMA), mbarriers and thread block clusters.
// Use it under `if constexpr (kHopper)`. The tests emulate this header too.

#include <cuda.h>

#include "kernels/common/primitives.cuh"

namespace keel::kernels::hopper {

// wgmma. A warpgroup's four warps issue it together; it reads shared memory by itself and runs asynchronously.
// Warp w gets rows 16w to 16w + 15 of the product, in the same registers as from mma.m16n8k16.

/// The descriptor of an operand made of 8 x 64 panels with the 128-byte swizzle. The strides are in bytes.
KEEL_DEVICE uint64_t wgmma_descriptor(int offset, int to_next_rows, int to_next_columns) {
  return uint64_t{1} << 62 | static_cast<uint64_t>(to_next_rows >> 4) << 32 | to_next_columns >> 4 << 16 |
         (shared_address(offset) & 0x3ffff) >> 4;
}

/// wgmma sees what a thread wrote to shared memory only after this fence and a barrier.
KEEL_DEVICE void fence_proxy_async() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

KEEL_DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
KEEL_DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

/// Waits for all but the last `Pending` commits.
template <int Pending>
KEEL_DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

/// Keeps the compiler from moving a use of the register across wgmma_fence() or wgmma_wait().
KEEL_DEVICE void fence_register(float& value) { asm volatile("" : "+f"(value)::"memory"); }
KEEL_DEVICE void fence_register(uint32_t& value) { asm volatile("" : "+r"(value)::"memory"); }

// clang-format off
#define KEEL_SUMS_4(i) "+f"(c[i][0]), "+f"(c[i][1]), "+f"(c[i][2]), "+f"(c[i][3])
#define KEEL_SUMS_16(i) KEEL_SUMS_4(i), KEEL_SUMS_4(i + 1), KEEL_SUMS_4(i + 2), KEEL_SUMS_4(i + 3)
#define KEEL_SUMS_32(i) KEEL_SUMS_16(i), KEEL_SUMS_16(i + 4)
#define KEEL_FIRST_16 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define KEEL_FIRST_32 KEEL_FIRST_16 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define KEEL_FIRST_64 KEEL_FIRST_32 ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47" \
                                    ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define KEEL_WGMMA(n, operands, ...)                                                                  \
  if constexpr (E == Element::bf16) {                                                                 \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32.bf16.bf16 " operands : __VA_ARGS__); \
  } else {                                                                                            \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32.f16.f16 " operands : __VA_ARGS__);   \
  }

/// c[64, 8N] = a[64, 16] * b[8N, 16]^T, added to `c` if `Add`. `Transposed` operands are [16, 64] and [16, 8N].
template <Element E, int N, bool Add, bool Transposed>
KEEL_DEVICE void wgmma(float (*c)[4], uint64_t a, uint64_t b) {
#define KEEL_REST "l"(a), "l"(b), "n"(int{Add}), "n"(int{Transposed})
  if constexpr (N == 1) {
    KEEL_WGMMA(8, "{%0, %1, %2, %3}, %4, %5, %6, 1, 1, %7, %7;", KEEL_SUMS_4(0) : KEEL_REST)
  } else if constexpr (N == 4) {
    KEEL_WGMMA(32, "{" KEEL_FIRST_16 "}, %16, %17, %18, 1, 1, %19, %19;", KEEL_SUMS_16(0) : KEEL_REST)
  } else if constexpr (N == 8) {
    KEEL_WGMMA(64, "{" KEEL_FIRST_32 "}, %32, %33, %34, 1, 1, %35, %35;", KEEL_SUMS_32(0) : KEEL_REST)
  } else {
    static_assert(N == 16);
    KEEL_WGMMA(128, "{" KEEL_FIRST_64 "}, %64, %65, %66, 1, 1, %67, %67;", KEEL_SUMS_32(0), KEEL_SUMS_32(8) : KEEL_REST)
  }
#undef KEEL_REST
}

/// The same with `a` in registers; `Transposed` applies to `b`.
template <Element E, int N, bool Add, bool Transposed>
KEEL_DEVICE void wgmma(float (*c)[4], const uint32_t (&a)[4], uint64_t b) {
#define KEEL_REST "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(int{Add}), "n"(int{Transposed})
  if constexpr (N == 8) {
    KEEL_WGMMA(64, "{" KEEL_FIRST_32 "}, {%32, %33, %34, %35}, %36, %37, 1, 1, %38;", KEEL_SUMS_32(0) : KEEL_REST)
  } else {
    static_assert(N == 16);
    KEEL_WGMMA(128, "{" KEEL_FIRST_64 "}, {%64, %65, %66, %67}, %68, %69, 1, 1, %70;",
               KEEL_SUMS_32(0), KEEL_SUMS_32(8) : KEEL_REST)
  }
#undef KEEL_REST
}

#define KEEL_PRODUCT(shape, transposition, ...)                                                            \
  asm volatile("{\n.reg .pred add;\nsetp.ne.b32 add, %66, 0;\nwgmma.mma_async.sync.aligned.m64n128" shape    \
               " {" KEEL_FIRST_64 "}, %64, %65, add, 1, 1" transposition ";\n}"                              \
               : KEEL_SUMS_32(0), KEEL_SUMS_32(8) : "l"(a), "l"(b), __VA_ARGS__)

/// c[64, 128] = a[64, 16] * b[128, 16]^T, added to `c` if `add`. `Transposed` applies to `b`.
template <Element E, bool Transposed>
KEEL_DEVICE void product_wgmma(float (*c)[4], uint64_t a, uint64_t b, bool add) {
  if constexpr (E == Element::bf16) {
    KEEL_PRODUCT("k16.f32.bf16.bf16", ", 0, %67", "r"(int{add}), "n"(int{Transposed}));
  } else {
    KEEL_PRODUCT("k16.f32.f16.f16", ", 0, %67", "r"(int{add}), "n"(int{Transposed}));
  }
}

/// The same where those bytes are 32 terms in E4M3. These sums have fewer bits than fp32.
KEEL_DEVICE void fp8_wgmma(float (*c)[4], uint64_t a, uint64_t b, bool add) {
  KEEL_PRODUCT("k32.f32.e4m3.e4m3", "", "r"(int{add}));
}
// clang-format on

#undef KEEL_SUMS_4
#undef KEEL_SUMS_16
#undef KEEL_SUMS_32
#undef KEEL_FIRST_16
#undef KEEL_FIRST_32
#undef KEEL_FIRST_64
#undef KEEL_WGMMA
#undef KEEL_PRODUCT

/// The reverse of ldmatrix().
KEEL_DEVICE void stmatrix(int offset, const uint32_t (&in)[4]) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(shared_address(offset)),
               "r"(in[0]), "r"(in[1]), "r"(in[2]), "r"(in[3])
               : "memory");
}

/// Moves registers between the warpgroups of a block; `Count` is the new number per thread.
template <int Count>
KEEL_DEVICE void dealloc_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}

template <int Count>
KEEL_DEVICE void alloc_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
}

/// sync_block() for the block's first `Threads`.
template <int Threads>
KEEL_DEVICE void sync_first() {
  asm volatile("bar.sync 1, %0;" ::"n"(Threads) : "memory");
}

// An mbarrier is 8 bytes of shared memory. Its phase ends when all its arrivals, and all expected bytes, have come.

KEEL_DEVICE void mbarrier_init(int barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(barrier)), "r"(arrivals) : "memory");
}

KEEL_DEVICE void mbarrier_arrive(int barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(barrier)) : "memory");
}

KEEL_DEVICE void mbarrier_expect(int barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(barrier)), "r"(bytes)
               : "memory");
}

/// Waits for the end of a phase with this parity. The phase before the first counts as ended.
KEEL_DEVICE void mbarrier_wait(int barrier, unsigned parity) {
  asm volatile(
      "{\n.reg .pred done;\nagain:\n"
      "mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
      "@!done bra again;\n}" ::"r"(shared_address(barrier)),
      "r"(parity)
      : "memory");
}

// TMA.

using TensorMap = CUtensorMap;

/// For TMA loads of boxes of [box_rows, box_heads, 64] values of `source`, which is [rows, heads, size].
inline TensorMap make_tensor_map(const Rows& source, int rows, int heads, int size, int box_rows, int box_heads) {
  static const auto encode = [] {
    void* function = nullptr;
    cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault, nullptr);
    if (function == nullptr) throw DeviceError("the CUDA driver has no cuTensorMapEncodeTiled");
    return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
  }();
  const auto wide = [](int64_t value) { return static_cast<cuuint64_t>(value); };
  const cuuint64_t sizes[] = {wide(size), wide(heads), wide(rows)};
  const cuuint64_t strides[] = {wide((2 * size + 15) / 16 * 16), wide(2 * source.stride)};
  const cuuint32_t box[] = {64, static_cast<cuuint32_t>(box_heads), static_cast<cuuint32_t>(box_rows)};
  const cuuint32_t steps[] = {1, 1, 1};
  TensorMap map;
  const CUresult status = encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 3, source.data, sizes, strides, box, steps,
                                 CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                                 CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS) {
    throw DeviceError("CUDA driver error ", static_cast<int>(status), " in mapping a tensor of [", rows, ", ", heads,
                      ", ", size, "] with stride ", source.stride);
  }
  return map;
}

/// Starts copying a box as swizzled lines of 128 bytes, which count at `barrier`. What lies outside becomes zeros.
KEEL_DEVICE void tma_load(int offset, const TensorMap& map, int row, int head, int column, int barrier) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, %4}], [%5];" ::
          "r"(shared_address(offset)),
      "l"(&map), "r"(column), "r"(head), "r"(row), "r"(shared_address(barrier))
      : "memory");
}

/// Copies or adds floats from shared to global memory. When it returns they have been read, but may not have arrived.
KEEL_DEVICE void send_floats(float* target, int offset, int bytes, bool adds) {
  asm volatile("fence.proxy.async.global;" ::: "memory");
  if (adds) {
    asm volatile("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], %2;" ::"l"(target),
                 "r"(shared_address(offset)), "r"(bytes)
                 : "memory");
  } else {
    asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;" ::"l"(target),
                 "r"(shared_address(offset)), "r"(bytes)
                 : "memory");
  }
  asm volatile("cp.async.bulk.commit_group;\ncp.async.bulk.wait_group.read 0;" ::: "memory");
}

/// Whoever finds that value with await_value() also finds all that this thread has sent.
KEEL_DEVICE void set_when_sent(int& word, int value) {
  asm volatile(
      "cp.async.bulk.wait_group 0;\nfence.proxy.async.global;\nst.release.gpu.global.s32 [%0], %1;" ::"l"(&word),
      "r"(value)
      : "memory");
}

KEEL_DEVICE void await_value(const int& word, int value) {
  asm volatile(
      "{\n.reg .pred differs;\n.reg .s32 found;\nagain:\n"
      "ld.acquire.gpu.global.s32 found, [%0];\n"
      "setp.ne.s32 differs, found, %1;\n"
      "@differs bra again;\n}" ::"l"(&word),
      "r"(value)
      : "memory");
}

// Clusters: neighbouring thread blocks that run together and can write to each other's shared memory.

KEEL_DEVICE void sync_cluster() {
  asm volatile("barrier.cluster.arrive.aligned;\nbarrier.cluster.wait.aligned;" ::: "memory");
}

/// tma_load() of head 0, to the same place in both blocks of a cluster of two. Each counts the bytes at its `barrier`.
KEEL_DEVICE void tma_load_for_pair(int offset, const TensorMap& map, int row, int column, int barrier) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster "
      "[%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(shared_address(offset)),
      "l"(&map), "r"(column), "r"(0), "r"(row), "r"(shared_address(barrier)), "h"(uint16_t{3})
      : "memory");
}

/// mbarrier_arrive() in the cluster's block `rank`.
KEEL_DEVICE void mbarrier_arrive_at(int rank, int barrier) {
  asm volatile(
      "{\n.reg .b32 target;\n"
      "mapa.shared::cluster.u32 target, %0, %1;\n"
      "mbarrier.arrive.shared::cluster.b64 _, [target];\n}" ::"r"(shared_address(barrier)),
      "r"(rank)
      : "memory");
}

/// In the shared memory of the cluster's block `rank`, which must have started and not yet ended.
template <typename T>
KEEL_DEVICE T& peer_shared(int rank, int offset) {
  T* address;
  asm("mapa.u64 %0, %1, %2;" : "=l"(address) : "l"(&shared<T>(offset)), "r"(rank));
  return *address;
}

/// Starts copying shared memory to the same place in the cluster's block `rank`. The bytes count at its `barrier`.
KEEL_DEVICE void copy_to_peer(int rank, int offset, int bytes, int barrier) {
  asm volatile(
      "{\n.reg .b32 target, counter;\n"
      "mapa.shared::cluster.u32 target, %0, %2;\n"
      "mapa.shared::cluster.u32 counter, %1, %2;\n"
      "cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes [target], [%0], %3, [counter];\n}" ::"r"(
          shared_address(offset)),
      "r"(shared_address(barrier)), "r"(rank), "r"(bytes)
      : "memory");
}

}  // namespace keel::kernels::hopper
