// Compiles an empty kernel with LibTorch's NVRTC, as cuDNN does for attention. That needs no GPU. It exits with NVRTC's
// status, or with 77 if LibTorch brings no NVRTC.

#include <dlfcn.h>

#include "core/files.hpp"
#include "platform/nvrtc.hpp"

int main() {
  keel::gpu::preload_nvrtc_builtins();
  Dl_info cublas{};
  if (dladdr(dlsym(RTLD_DEFAULT, "cublasCreate_v2"), &cublas) == 0) return 77;
  void* nvrtc = dlopen(keel::fs::path(cublas.dli_fname).replace_filename("libnvrtc.so.13").c_str(), RTLD_LAZY);
  if (nvrtc == nullptr) return 77;
  const auto create = reinterpret_cast<int (*)(void**, const char*, const char*, int, void*, void*)>(
      dlsym(nvrtc, "nvrtcCreateProgram"));
  const auto compile = reinterpret_cast<int (*)(void*, int, void*)>(dlsym(nvrtc, "nvrtcCompileProgram"));
  void* program = nullptr;
  create(&program, "__global__ void empty() {}", "empty.cu", 0, nullptr, nullptr);
  return compile(program, 0, nullptr);
}
