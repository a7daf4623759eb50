#pragma once

#include <c10/core/Device.h>

#include <string>

#include "platform/gpu.hpp"

// The CPU and a GPU behind one set of functions.
namespace keel::platform {

/// Resolves "auto", "cpu", "cuda" or "cuda:N" and prepares this thread to work there.
c10::Device open_device(const std::string& name);

/// Whether this is the Windows Subsystem for Linux.
bool is_wsl();

std::string describe(c10::Device device);
void synchronize(c10::Device device);

/// Seeds what ATen draws on `device`, such as dropout masks. It also applies to the next replay of a graph.
void seed(c10::Device device, uint64_t value);

/// Tensor memory. On the CPU it is counted from open_device() on.
gpu::Memory memory(c10::Device device, bool with_capacity = false);
void reset_peak_memory(c10::Device device);

/// From now on, holding more than `bytes` in tensors is an out-of-memory error.
void limit_memory(c10::Device device, int64_t bytes);

/// Sets, for its lifetime, whether LibTorch must use deterministic algorithms, and whether it fills new tensors with
/// NaN (or the largest integer) to expose reads of memory that nothing wrote.
class NumericMode : NonCopyable {
 public:
  NumericMode(bool deterministic, bool poison);
  ~NumericMode();

  static bool deterministic();

 private:
  bool algorithms_;
  bool warn_only_;
  bool fill_;
};

}  // namespace keel::platform
