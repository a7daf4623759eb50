#pragma once

// Everything that the kernels ask of the GPU beyond plain C++: PTX instructions, shared memory and the launch.
// The tests replace this header with an emulation, to run the same kernels on the CPU.
// Shared memory is addressed by byte offsets into the block's dynamic allocation.

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <cuda_runtime.h>

#include <array>
#include <cstdint>

#include "core/error.hpp"
#include "kernels/common/launch.hpp"

#define KEEL_DEVICE __device__ __forceinline__
#define KEEL_GRID_CONSTANT const __grid_constant__
#define KEEL_UNROLLED _Pragma("unroll") for
#define KEEL_KERNEL(threads, blocks_per_sm) __global__ void __launch_bounds__(threads, blocks_per_sm)

namespace keel::kernels {

/// Whether the code being compiled may use hopper_primitives.cuh. The host asks device_info() instead.
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
inline constexpr bool kHopper = true;
#else
inline constexpr bool kHopper = false;
#endif

struct DeviceInfo {
  bool hopper = false;  ///< The current GPU runs the code for sm_90a.
  int multiprocessors = 0;
};

DeviceInfo device_info();

KEEL_DEVICE int thread_index() { return threadIdx.x; }
KEEL_DEVICE int block_index() { return blockIdx.x; }
KEEL_DEVICE int block_count() { return gridDim.x; }
KEEL_DEVICE void sync_block() { __syncthreads(); }
KEEL_DEVICE void sync_warp() { __syncwarp(); }
KEEL_DEVICE uint32_t ballot(bool vote) { return __ballot_sync(~0U, vote); }
KEEL_DEVICE uint32_t float_bits(float x) { return __float_as_uint(x); }
/// Each of the four lowest nibbles of `places` picks a byte: 0 to 3 of `low`, and 4 to 7 of `high`.
KEEL_DEVICE uint32_t byte_permute(uint32_t low, uint32_t high, uint32_t places) {
  return __byte_perm(low, high, places);
}
KEEL_DEVICE int popcount(uint32_t bits) { return __popc(bits); }
KEEL_DEVICE int lowest_bit(uint32_t bits) { return __ffs(bits) - 1; }
KEEL_DEVICE int atomic_add(int& word, int value) { return atomicAdd(&word, value); }
KEEL_DEVICE void atomic_or(uint32_t& word, uint32_t bits) { atomicOr(&word, bits); }
/// For values that are not negative, whose bits have the same order.
KEEL_DEVICE void atomic_max(float& word, float value) {
  atomicMax(reinterpret_cast<int*>(&word), __float_as_int(value));
}
KEEL_DEVICE float fast_divide(float a, float b) { return __fdividef(a, b); }

KEEL_DEVICE float fast_log2(float x) { return __log2f(x); }

/// Evict-first accesses, for what is written once and read once and should not displace anything in the cache.
template <typename T>
KEEL_DEVICE T load_streaming(const T* source) {
  return __ldcs(source);
}

template <typename T>
KEEL_DEVICE void store_streaming(T* target, const T& value) {
  __stcs(target, value);
}

// Programmatic dependent launch. A kernel with Grid::starts_early may begin once the kernel before it has let it. Until
// it has waited for that one to end, it may not write global memory, and may read it only to decide what to prefetch(),
// or as acquire_awaited() allows. A second call of either function does nothing.
KEEL_DEVICE void let_next_kernel_start() {
  if constexpr (kHopper) asm volatile("griddepcontrol.launch_dependents;");
}

KEEL_DEVICE void await_previous_kernel() {
  if constexpr (kHopper) asm volatile("griddepcontrol.wait;" ::: "memory");
}

/// Allows reading, without a wait, what an earlier kernel had waited for when it let the next one start.
KEEL_DEVICE void acquire_awaited() {
  if constexpr (kHopper) asm volatile("fence.acq_rel.gpu;" ::: "memory");
}

/// Brings a line into the L2 cache.
KEEL_DEVICE void prefetch(const void* address) { asm volatile("prefetch.global.L2 [%0];" ::"l"(address)); }

template <typename T>
KEEL_DEVICE T shuffle(T value, int lane) {
  return __shfl_sync(~0U, value, lane);
}

template <typename T>
KEEL_DEVICE T shuffle_xor(T value, int bits) {
  return __shfl_xor_sync(~0U, value, bits);
}

KEEL_DEVICE float fast_exp2(float x) {
  float y;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

extern __shared__ __align__(1024) char shared_bytes[];

template <typename T>
KEEL_DEVICE T& shared(int offset) {
  return *reinterpret_cast<T*>(shared_bytes + offset);
}

KEEL_DEVICE uint32_t shared_address(int offset) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(shared_bytes)) + offset;
}

/// Starts copying 8 or 16 bytes to shared memory; zeros unless `valid`, in which case `source` is not read.
template <int Bytes>
KEEL_DEVICE void copy_async(int offset, const void* source, bool valid) {
  const int size = valid ? Bytes : 0;
  if constexpr (Bytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(offset)), "l"(source), "r"(size));
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 8, %2;" ::"r"(shared_address(offset)), "l"(source), "r"(size));
  }
}

/// Waits for this thread's copies.
KEEL_DEVICE void wait_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

/// Four 8x8 matrices; lanes 8i .. 8i+7 give the rows of matrix i.
template <bool Transposed>
KEEL_DEVICE void ldmatrix(uint32_t (&out)[4], int offset) {
  if constexpr (Transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                 : "r"(shared_address(offset)));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                 : "r"(shared_address(offset)));
  }
}

/// c[16x8] += a[16x16] * b[16x8], in the fragment layout of mma.m16n8k16.
template <Element E>
KEEL_DEVICE void mma(float (&c)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
  if constexpr (E == Element::bf16) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
  } else {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
  }
}

template <Element E>
KEEL_DEVICE uint32_t pack(float low, float high) {
  uint32_t pair;
  if constexpr (E == Element::bf16) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

template <Element E>
KEEL_DEVICE float2 unpack(uint32_t pair) {
  if constexpr (E == Element::bf16) {
    return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000U)};
  } else {
    return __half22float2(*reinterpret_cast<const __half2*>(&pair));
  }
}

/// Of the low two bytes.
KEEL_DEVICE float2 unpack_e4m3(uint32_t pair) {
  return __half22float2(__nv_cvt_fp8x2_to_halfraw2(static_cast<__nv_fp8x2_storage_t>(pair), __NV_E4M3));
}

/// It saturates.
template <bool E5m2>
KEEL_DEVICE uint32_t pack_fp8(float a, float b, float c, float d) {
  constexpr __nv_fp8_interpretation_t kFormat = E5m2 ? __NV_E5M2 : __NV_E4M3;
  return __nv_cvt_float2_to_fp8x2({a, b}, __NV_SATFINITE, kFormat) |
         static_cast<uint32_t>(__nv_cvt_float2_to_fp8x2({c, d}, __NV_SATFINITE, kFormat)) << 16;
}

struct Grid {
  int64_t blocks;
  int threads;
  int shared_bytes;
  int cluster = 0;            ///< On Hopper: how many blocks form a cluster, if any.
  bool starts_early = false;  ///< On Hopper. The kernel must call await_previous_kernel().
};

inline void check_launch(const char* name, cudaError_t status) {
  if (status != cudaSuccess) throw DeviceError("CUDA error at the launch of ", name, ": ", cudaGetErrorString(status));
}

using LaunchAttributes = std::array<cudaLaunchAttribute, 2>;

/// The result points to `attributes`.
template <typename Kernel>
cudaLaunchConfig_t configure(const char* name, Kernel kernel, Grid grid, Stream stream, LaunchAttributes& attributes) {
  require(grid.blocks <= INT32_MAX, "the kernel ", name, " would need ", grid.blocks,
          " thread blocks; use a smaller batch");
  if (grid.shared_bytes > 48 * 1024)
    check_launch(name, cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, grid.shared_bytes));

  unsigned count = 0;
  if (grid.starts_early && device_info().hopper) {
    attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[count++].val.programmaticStreamSerializationAllowed = 1;
  }
  if (grid.cluster > 0) {
    attributes[count].id = cudaLaunchAttributeClusterDimension;
    attributes[count++].val.clusterDim = {static_cast<unsigned>(grid.cluster), 1, 1};
  }
  return {dim3(grid.blocks),
          dim3(grid.threads),
          static_cast<size_t>(grid.shared_bytes),
          static_cast<cudaStream_t>(stream),
          attributes.data(),
          count};
}

template <typename... Parameters>
void launch(const char* name, void (*kernel)(Parameters...), Grid grid, Stream stream, const Parameters&... arguments) {
  if (grid.blocks == 0) return;
  LaunchAttributes attributes{};
  const cudaLaunchConfig_t config = configure(name, kernel, grid, stream, attributes);
  check_launch(name, cudaLaunchKernelEx(&config, kernel, arguments...));
}

/// How many of the grid's clusters the GPU can run at a time.
template <typename Kernel>
int resident_clusters(const char* name, Kernel kernel, Grid grid) {
  LaunchAttributes attributes{};
  const cudaLaunchConfig_t config = configure(name, kernel, grid, nullptr, attributes);
  int count = 0;
  check_launch(name, cudaOccupancyMaxActiveClusters(&count, kernel, &config));
  return count;
}

}  // namespace keel::kernels
