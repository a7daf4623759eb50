#include "platform/nvrtc.hpp"

#include <dlfcn.h>

#include "core/files.hpp"

namespace keel::gpu {

void preload_nvrtc_builtins() {
  // LibTorch links cuBLAS, which shows where its CUDA libraries are. Wheels for CUDA 12 have a folder for each.
  Dl_info cublas{};
  if (dladdr(dlsym(RTLD_DEFAULT, "cublasCreate_v2"), &cublas) == 0) return;
  const fs::path beside = fs::path(cublas.dli_fname).parent_path();
  for (const fs::path& folder : {beside, beside / "../../cuda_nvrtc/lib"}) {
    std::error_code absent;
    for (const fs::path& file : fs::directory_iterator(folder, absent)) {
      if (file.filename().string().starts_with("libnvrtc-builtins.so.") && dlopen(file.c_str(), RTLD_LAZY) != nullptr)
        return;
    }
  }
}

}  // namespace keel::gpu
