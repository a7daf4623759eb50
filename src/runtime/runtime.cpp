#include "runtime/runtime.hpp"

#include <ATen/detail/CUDAHooksInterface.h>
#include <torch/headeronly/version.h>

#include <cstdlib>

#include "core/error.hpp"
#include "core/log.hpp"
#include "core/version.hpp"
#include "distributed/launch.hpp"
#include "kernels/common/launch.hpp"

namespace keel {
namespace {

bool is_switched_on(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr && std::string_view(value) == "1";
}

/// CUDA and cuBLAS read their variables once, when they start, so this comes before the device is opened.
RuntimeOptions with_environment(RuntimeOptions options) {
  options.launch_blocking |= is_switched_on("CUDA_LAUNCH_BLOCKING");
  if (options.launch_blocking) setenv("CUDA_LAUNCH_BLOCKING", "1", 1);
  if (options.deterministic) setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8", 0);
  if (is_switched_on("TORCH_USE_CUDA_DSA")) {
    log::warning(
        "TORCH_USE_CUDA_DSA=1 turns on --check-kernels for keel's own kernels. LibTorch ignores the variable: there it "
        "is a compile-time macro");
    options.check_kernels = true;
  }
  return options;
}

std::string device_name(const RuntimeOptions& options) {
  if (options.device == "cpu" || options.local_rank == 0) return options.device;
  return distributed::device_of_rank(options.device, options.local_rank, gpu::count());
}

c10::ScalarType usual_precision(c10::Device device) {
  return device.is_cuda() && gpu::properties(device).capability >= 80 ? c10::kBFloat16 : c10::kFloat;
}

/// When the card is full, WSL's driver goes on in system memory. A run then crawls instead of failing.
void keep_to_the_card(c10::Device device) {
  constexpr int64_t kReserve = 256 << 20;  // For what is not a tensor: kernels that load later, and graphs.
  platform::limit_memory(device, INT64_MAX);
  const int64_t cap = std::max<int64_t>(platform::memory(device, true).capacity - kReserve, 1 << 20);
  platform::limit_memory(device, cap);
  log::info("WSL2 would spill into system memory, so tensors are capped at the card's free ", bytes_text(cap),
            "; --memory-limit sets another cap");
}

}  // namespace

const char* precision_name(c10::ScalarType precision) {
  return precision == c10::kFloat ? "fp32" : precision == c10::kHalf ? "fp16" : "bf16";
}

std::vector<std::pair<std::string, std::string>> describe_environment(c10::Device device) {
  const bool has_cudnn = device.is_cuda() && at::detail::getCUDAHooks().hasCuDNN();
  return {{"keel", version()},
          {"libtorch", TORCH_VERSION},
          {"device", platform::describe(device)},
          {"cuda_runtime", gpu::runtime_version()},
          {"cuda_driver", gpu::driver_version()},
          {"cudnn", has_cudnn ? std::to_string(at::detail::getCUDAHooks().versionCuDNN()) : "not in use"},
          {"kernels", kernels::architectures().empty() ? "none" : kernels::architectures()}};
}

Runtime::Runtime(const RuntimeOptions& options, std::optional<c10::ScalarType> precision)
    : options_(with_environment(options)),
      device_(platform::open_device(device_name(options))),
      precision_(options.no_amp ? c10::kFloat : precision.value_or(usual_precision(device_))),
      numeric_mode_(options.deterministic, options.poison_memory),
      anomaly_detection_(options.detect_anomaly) {
  require(options.backend == "auto" || options.backend == "reference" || options.backend == "cuda", "--backend ",
          options.backend, ": expected auto, reference or cuda");
  if (device_.is_cpu()) {
    why_reference_ = "the kernels need a GPU";
  } else if (precision_ == c10::kFloat) {
    why_reference_ = "the kernels need bf16 or fp16";
  } else if (gpu::properties(device_).capability < 80) {
    why_reference_ = "the kernels need compute capability 8.0";
  }
  require(options.backend != "cuda" || why_reference_.empty(), "--backend cuda: ", why_reference_,
          ", and this run has ", platform::describe(device_), " and ", precision_name(precision_));
  if (options.backend == "reference") why_reference_ = "as asked";
  if (why_reference_.empty()) backend_ = options_.check_kernels ? ops::Backend::checked : ops::Backend::cuda;
  if (options_.check_kernels && backend_ == ops::Backend::reference)
    log::warning("--check-kernels has no kernel to check on the reference backend");

  if (device_.is_cpu()) why_no_graphs_ = "they need a GPU";
  if (options_.no_graphs) why_no_graphs_ = "as asked";
  if (options_.launch_blocking) why_no_graphs_ = "launches are blocking";
  if (options_.sync_debug) why_no_graphs_ = "every step is watched for waits";
  if (options_.detect_anomaly) why_no_graphs_ = "anomaly detection reads each gradient";
  if (backend_ == ops::Backend::checked) why_no_graphs_ = "each kernel is checked";

  if (!options.memory_limit.empty()) {
    platform::limit_memory(device_, parse_bytes(options.memory_limit));
  } else if (device_.is_cuda() && platform::is_wsl()) {
    keep_to_the_card(device_);
  }
}

void Runtime::use_reference(const std::string& reason) {
  backend_ = ops::Backend::reference;
  why_reference_ = reason;
}

std::string Runtime::describe() const {
  return concat("device ", platform::describe(device_), ", precision ", precision_name(precision_), ", backend ",
                backend_name(), why_reference_.empty() ? "" : " (" + why_reference_ + ")", ", graphs ",
                uses_graphs() ? "on" : "off (" + why_no_graphs_ + ")");
}

}  // namespace keel
