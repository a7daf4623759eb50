#pragma once

#include <cstdint>
#include <string>

// keel's CUDA kernels sit behind plain functions that take pointers, sizes and a stream. None of them synchronises,
// allocates or adds floats in an open order, so all can be captured in a graph and all give the same bits on every run.
// A launch that fails throws DeviceError with the kernel's name. The `ops` layer checks the arguments.
namespace keel::kernels {

enum class Element { bf16, fp16 };

/// A cudaStream_t.
using Stream = void*;

/// 16-bit values of shape [rows, heads, size]. The values of one row are contiguous and 16-byte aligned.
struct Rows {
  uint16_t* data = nullptr;
  int64_t stride = 0;  ///< Values from one row to the next.
};

/// The GPU architectures that the kernels were compiled for; empty in a build without CUDA.
std::string architectures();

}  // namespace keel::kernels
