#pragma once

#include <ATen/core/Tensor.h>

#include "core/error.hpp"
#include "kernels/common/launch.hpp"
#include "platform/gpu.hpp"

// From tensors to what the kernels take.
namespace keel::ops {

inline kernels::Element element_of(c10::ScalarType type) {
  require(type == at::kBFloat16 || type == at::kHalf, "keel's kernels take bf16 or fp16, found ", type,
          "; use --backend reference");
  return type == at::kHalf ? kernels::Element::fp16 : kernels::Element::bf16;
}

inline int as_int(int64_t size) { return static_cast<int>(size); }

/// Null for an undefined tensor.
template <typename T>
T* pointer(const at::Tensor& x) {
  return x.defined() ? static_cast<T*>(x.data_ptr()) : nullptr;
}

inline uint16_t* bits_of(const at::Tensor& x) { return pointer<uint16_t>(x); }

inline bool is_aligned(const at::Tensor& x) { return reinterpret_cast<uintptr_t>(x.const_data_ptr()) % 16 == 0; }

/// `x`, copied if it is not contiguous and aligned.
inline at::Tensor dense(const at::Tensor& x) {
  return !x.defined() || (x.is_contiguous() && is_aligned(x)) ? x : x.clone(at::MemoryFormat::Contiguous);
}

/// `x` [rows, size] or [rows, heads, size], copied unless it can be passed as kernels::Rows. Slices of a fused
/// projection can.
inline at::Tensor dense_rows(const at::Tensor& x) {
  const bool fits = x.stride(-1) == 1 && (x.dim() == 2 || x.size(1) == 1 || x.stride(1) == x.size(2)) &&
                    x.stride(0) % 8 == 0 && x.stride(0) < (1 << 24);
  return fits && is_aligned(x) ? x : x.clone(at::MemoryFormat::Contiguous);
}

inline kernels::Rows rows_of(const at::Tensor& x) { return {bits_of(x), x.stride(0)}; }

inline kernels::Stream stream_of(const at::Tensor& x) {
  require(x.is_cuda() || kernels::architectures() == "emulated", "keel's kernels need tensors on a GPU, found ",
          x.device());
  return gpu::stream(x.device());
}

}  // namespace keel::ops
