#pragma once

#include <c10/core/Device.h>

#include <functional>
#include <memory>
#include <string>

#include "core/non_copyable.hpp"

// All that keel asks of CUDA outside its kernels. A build without CUDA links a version that has no GPUs.
namespace at {
class Tensor;
}

namespace keel::gpu {

/// 0 if there is none, or if CUDA cannot start.
int count();

/// If a GPU seems to be there but count() is 0: why, and what to install. Otherwise empty.
std::string obstacle();

struct Properties {
  std::string name;
  int capability;  ///< 90 for compute capability 9.0.
};

/// Without an index, of the current GPU.
Properties properties(c10::Device device);

/// As "13.0", or "none".
std::string driver_version();
std::string runtime_version();

/// Makes `device` current and moves this thread off the default stream, on which nothing can be captured.
void select(c10::Device device);

/// The current cudaStream_t; null for the CPU.
void* stream(c10::Device device);

/// Whether a graph is being captured on that stream, so that nothing can be read from the device.
bool is_capturing(c10::Device device);

struct Memory {
  int64_t allocated = 0;  ///< In tensors, now.
  int64_t peak = 0;       ///< Of `allocated`, since reset_peak().

  int64_t capacity = 0;  ///< What this process could hold at most.
};

/// Leaves `capacity` unset unless asked: finding it out takes a call to the driver.
Memory memory(c10::Device device, bool with_capacity);
/// The card's memory, or less after limit_memory(). Unlike `capacity` it does not depend on other processes.
int64_t memory_limit(c10::Device device);
void reset_peak(c10::Device device);
void limit_memory(c10::Device device, int64_t bytes);
void release_cached_memory();
/// Like at::empty_like() of a contiguous `x`. On a GPU its bytes lie in pinned host memory, which kernels can read.
at::Tensor in_host_memory(const at::Tensor& x);

/// Whether LibTorch would run causal attention over these [batch, heads, tokens, size] on cuDNN.
bool cudnn_takes_attention(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v);

/// sum += a * b^T, which LibTorch lacks for FP8. All are contiguous, and each factor has an fp32 scalar as its scale.
/// `b` is in E4M3, and `sum` in bf16 or fp32.
void add_fp8_product(const at::Tensor& sum, const at::Tensor& a, const at::Tensor& a_scale, const at::Tensor& b,
                     const at::Tensor& b_scale, bool fast_accumulation);

/// Makes every operation that waits for the GPU throw.
void forbid_synchronisation(bool forbidden);

/// Work recorded once, to be launched again as a whole. It keeps the memory that the work allocated.
class Graph : NonCopyable {
 public:
  /// It may take the memory of `sharing`, if the two never run at once.
  explicit Graph(const std::function<void()>& work, Graph* sharing = nullptr);
  ~Graph();

  void replay();

 private:
  struct Captured;
  std::unique_ptr<Captured> captured_;
};

}  // namespace keel::gpu
