#include <ATen/Context.h>
#include <ATen/cuda/CUDAContextLight.h>
#include <ATen/cuda/CUDAGraph.h>
#include <ATen/native/transformers/cuda/sdp_utils.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/from_blob.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/cuda/CUDAStream.h>

#include "core/error.hpp"
#include "core/strings.hpp"
#include "platform/gpu.hpp"
#include "platform/nvrtc.hpp"

namespace keel::gpu {
namespace {

namespace allocator = c10::cuda::CUDACachingAllocator;

std::string version_text(cudaError_t (*query)(int*)) {
  int version = 0;
  return query(&version) == cudaSuccess && version > 0 ? concat(version / 1000, ".", version % 1000 / 10) : "none";
}

std::pair<int64_t, int64_t> free_and_total() {
  size_t free = 0;
  size_t total = 0;
  C10_CUDA_CHECK(cudaMemGetInfo(&free, &total));
  return {free, total};
}

struct IgnoreWarnings : c10::WarningHandler {
  void process(const c10::Warning&) override {}
};

}  // namespace

int count() {
  // LibTorch counts once, and warns if CUDA cannot start. obstacle() says that better.
  IgnoreWarnings handler;
  const c10::WarningUtils::WarningHandlerGuard quiet(&handler);
  return driver_version() == "none" ? 0 : c10::cuda::device_count();
}

std::string obstacle() {
  int found = 0;
  const cudaError_t status = driver_version() == "none" ? cudaErrorNoDevice : cudaGetDeviceCount(&found);
  if (status == cudaSuccess || status == cudaErrorNoDevice) return "";
  if (status != cudaErrorInsufficientDriver)
    return concat("CUDA does not start (", cudaGetErrorString(status),
                  "). Check nvidia-smi, and reboot if the driver was updated");
  const int major = CUDART_VERSION / 1000;
  return concat("its driver is too old: it runs CUDA ", driver_version(), ", and keel was built for CUDA ",
                runtime_version(), ". Install ",
                major == 12   ? "NVIDIA's driver 525"
                : major == 13 ? "NVIDIA's driver 580"
                              : "a driver for that",
                " or later; under WSL2, install it in Windows");
}

Properties properties(c10::Device device) {
  const cudaDeviceProp* found = at::cuda::getDeviceProperties(device.index());
  return {found->name, 10 * found->major + found->minor};
}

std::string driver_version() { return version_text(cudaDriverGetVersion); }
std::string runtime_version() { return concat(CUDART_VERSION / 1000, ".", CUDART_VERSION % 1000 / 10); }

void select(c10::Device device) {
  preload_nvrtc_builtins();
  at::globalContext().lazyInitDevice(at::kCUDA);
  c10::cuda::set_device(device.index());
  if (c10::cuda::getCurrentCUDAStream() == c10::cuda::getDefaultCUDAStream()) {
    c10::cuda::device_synchronize();
    c10::cuda::setCurrentCUDAStream(c10::cuda::getStreamFromPool());
  }
}

void* stream(c10::Device device) {
  return device.is_cuda() ? c10::cuda::getCurrentCUDAStream(device.index()).stream() : nullptr;
}

bool is_capturing(c10::Device device) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  if (device.is_cuda()) C10_CUDA_CHECK(cudaStreamIsCapturing(static_cast<cudaStream_t>(stream(device)), &status));
  return status != cudaStreamCaptureStatusNone;
}

Memory memory(c10::Device device, bool with_capacity) {
  const auto stats = allocator::getDeviceStats(device.index());
  Memory found{stats.allocated_bytes[0].current, stats.allocated_bytes[0].peak};
  if (with_capacity)
    found.capacity = std::min(free_and_total().first + stats.reserved_bytes[0].current, memory_limit(device));
  return found;
}

int64_t memory_limit(c10::Device device) {
  const auto total = static_cast<double>(at::cuda::getDeviceProperties(device.index())->totalGlobalMem);
  return static_cast<int64_t>(allocator::getMemoryFraction(device.index()) * total);
}

void reset_peak(c10::Device device) { allocator::resetPeakStats(device.index()); }

void limit_memory(c10::Device device, int64_t bytes) {
  allocator::setMemoryFraction(std::min(1.0, static_cast<double>(bytes) / static_cast<double>(free_and_total().second)),
                               device.index());
}

void release_cached_memory() { allocator::emptyCache(); }

// LibTorch's own pinned memory comes in powers of two.
at::Tensor in_host_memory(const at::Tensor& x) {
  if (!x.is_cuda()) return at::empty_like(x);
  void* bytes = nullptr;
  if (cudaHostAlloc(&bytes, x.nbytes(), cudaHostAllocMapped) != cudaSuccess) {
    throw DeviceError("the host cannot pin another ", bytes_text(static_cast<int64_t>(x.nbytes())), " of memory (",
                      cudaGetErrorString(cudaGetLastError()), "); use shorter rows");
  }
  return at::from_blob(bytes, x.sizes(), [](void* own) { cudaFreeHost(own); }, x.options(), x.device());
}

bool cudnn_takes_attention(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v) {
  return sdp::can_use_cudnn_attention({q, k, v, {}, /*dropout=*/0, /*is_causal=*/true, /*enable_gqa=*/true},
                                      /*debug=*/false);
}

void forbid_synchronisation(bool forbidden) {
  c10::cuda::warning_state().set_sync_debug_mode(forbidden ? c10::cuda::SyncDebugMode::L_ERROR
                                                           : c10::cuda::SyncDebugMode::L_DISABLED);
}

struct Graph::Captured {
  at::cuda::CUDAGraph graph;
};

Graph::Graph(const std::function<void()>& work, Graph* sharing) : captured_(std::make_unique<Captured>()) {
  c10::cuda::device_synchronize();
  release_cached_memory();  // The graph's own pool cannot borrow it.
  captured_->graph.capture_begin(sharing != nullptr ? sharing->captured_->graph.pool() : c10::MempoolId_t{0, 0},
                                 cudaStreamCaptureModeThreadLocal);
  try {
    work();
  } catch (...) {
    const std::exception_ptr cause = std::current_exception();
    try {
      captured_->graph.capture_end();
    } catch (const c10::Error&) {
      std::rethrow_exception(cause);  // It says more than the broken capture does.
    }
    throw;
  }
  captured_->graph.capture_end();
}

Graph::~Graph() = default;

void Graph::replay() { captured_->graph.replay(); }

}  // namespace keel::gpu
