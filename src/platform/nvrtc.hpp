#pragma once

namespace keel::gpu {

/// cuDNN compiles its attention kernels with NVRTC, which opens libnvrtc-builtins by name alone and so misses the copy
/// in PyTorch's wheel. This loads that copy first, as `import torch` does.
void preload_nvrtc_builtins();

}  // namespace keel::gpu
