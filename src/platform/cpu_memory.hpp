#pragma once

#include "platform/gpu.hpp"

// An allocator for CPU tensors that counts them and enforces a limit, as CUDA's does. Without it, too large a
// batch ends in the kernel's out-of-memory killer, which explains nothing.
namespace keel::platform::cpu_memory {

void install();
gpu::Memory usage();
void reset_peak();
void limit(int64_t bytes);

}  // namespace keel::platform::cpu_memory
