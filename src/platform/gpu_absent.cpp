// Linked in place of gpu_cuda.cpp when there is no CUDA compiler.

#include <ATen/ops/empty_like.h>

#include "core/error.hpp"
#include "core/files.hpp"
#include "platform/gpu.hpp"

namespace keel::gpu {
namespace {

constexpr const char* kWithoutCuda = "this keel was built without CUDA; install nvcc and build again";

[[noreturn]] void absent() { throw InputError(kWithoutCuda); }

}  // namespace

int count() { return 0; }
std::string obstacle() {
  return fs::exists("/dev/nvidiactl") || fs::exists("/usr/lib/wsl/lib/libcuda.so.1") ? kWithoutCuda : "";
}
std::string driver_version() { return "none"; }
std::string runtime_version() { return "none"; }
void* stream(c10::Device) { return nullptr; }
bool is_capturing(c10::Device) { return false; }
Properties properties(c10::Device) { absent(); }
void select(c10::Device) { absent(); }
Memory memory(c10::Device, bool) { absent(); }
int64_t memory_limit(c10::Device) { absent(); }
void reset_peak(c10::Device) { absent(); }
void limit_memory(c10::Device, int64_t) { absent(); }
void release_cached_memory() { absent(); }
at::Tensor in_host_memory(const at::Tensor& x) { return at::empty_like(x); }
bool cudnn_takes_attention(const at::Tensor&, const at::Tensor&, const at::Tensor&) { absent(); }
void add_fp8_product(const at::Tensor&, const at::Tensor&, const at::Tensor&, const at::Tensor&, const at::Tensor&,
                     bool) {
  absent();
}
void forbid_synchronisation(bool) { absent(); }

struct Graph::Captured {};
Graph::Graph(const std::function<void()>&, Graph*) { absent(); }
Graph::~Graph() = default;
void Graph::replay() { absent(); }

}  // namespace keel::gpu
