#include "platform/device.hpp"

#include <ATen/Context.h>
#include <ATen/DeviceAccelerator.h>
#include <ATen/Parallel.h>

#include <charconv>

#include "core/error.hpp"
#include "core/files.hpp"
#include "core/log.hpp"
#include "kernels/common/launch.hpp"
#include "platform/cpu_memory.hpp"
#include "platform/cpu_sharing.hpp"

namespace keel::platform {
namespace {

int gpu_index(const std::string& name) {
  if (name == "auto" || name == "cuda") return 0;
  int index = -1;
  const char* end = name.data() + name.size();
  const bool numbered = name.starts_with("cuda:") && std::from_chars(name.data() + 5, end, index).ptr == end;
  require(numbered && index >= 0, "--device ", name, ": expected auto, cpu, cuda or cuda:N");
  return index;
}

std::string why_no_gpu() {
  if (kernels::architectures().empty()) return "this keel was built without CUDA; install nvcc and build again";
  if (gpu::driver_version() == "none") return "no NVIDIA driver is installed";
  if (const std::string obstacle = gpu::obstacle(); !obstacle.empty())
    return "keel cannot use the GPU, since " + obstacle;
  return concat("the driver (CUDA ", gpu::driver_version(), ") shows ", gpu::count(), " GPUs to this build (CUDA ",
                gpu::runtime_version(), ")");
}

}  // namespace

c10::Device open_device(const std::string& name) {
  cpu_memory::install();
  if (name == "cpu" || (name == "auto" && gpu::count() == 0)) {
    if (const std::string obstacle = name == "auto" ? gpu::obstacle() : ""; !obstacle.empty())
      log::warning("this machine has an NVIDIA GPU, but keel cannot use it, since ", obstacle,
                   ". Going on with the CPU");
    yield_cores_when_shared();
    return c10::kCPU;
  }
  const int index = gpu_index(name);
  require(index < gpu::count(), "--device ", name, ": ", why_no_gpu());
  const c10::Device device(c10::kCUDA, static_cast<c10::DeviceIndex>(index));
  gpu::select(device);
  return device;
}

bool is_wsl() {
  constexpr const char* kRelease = "/proc/sys/kernel/osrelease";
  return std::getenv("WSL_DISTRO_NAME") != nullptr || fs::exists("/dev/dxg") ||
         (fs::exists(kRelease) && read_file(kRelease).find("microsoft") != std::string::npos);
}

std::string describe(c10::Device device) {
  if (device.is_cpu()) return concat("cpu (", at::get_num_threads(), " threads)");
  return concat(device, " (", gpu::properties(device).name, ")");
}

void synchronize(c10::Device device) {
  if (device.is_cuda()) at::accelerator::synchronizeDevice(device.index());
}

void seed(c10::Device device, uint64_t value) {
  at::Generator generator = at::globalContext().defaultGenerator(device);
  const std::scoped_lock lock(generator.mutex());
  generator.set_current_seed(value);
}

gpu::Memory memory(c10::Device device, bool with_capacity) {
  return device.is_cuda() ? gpu::memory(device, with_capacity) : cpu_memory::usage();
}

void reset_peak_memory(c10::Device device) { device.is_cuda() ? gpu::reset_peak(device) : cpu_memory::reset_peak(); }

void limit_memory(c10::Device device, int64_t bytes) {
  device.is_cuda() ? gpu::limit_memory(device, bytes) : cpu_memory::limit(bytes);
}

// LibTorch fills new tensors only in deterministic mode, so poison alone turns that mode on without enforcing it.
NumericMode::NumericMode(bool deterministic, bool poison)
    : algorithms_(at::globalContext().deterministicAlgorithms()),
      warn_only_(at::globalContext().deterministicAlgorithmsWarnOnly()),
      fill_(at::globalContext().deterministicFillUninitializedMemory()) {
  at::globalContext().setDeterministicAlgorithms(deterministic || poison, !deterministic);
  at::globalContext().setDeterministicFillUninitializedMemory(poison);
}

NumericMode::~NumericMode() {
  at::globalContext().setDeterministicAlgorithms(algorithms_, warn_only_);
  at::globalContext().setDeterministicFillUninitializedMemory(fill_);
}

bool NumericMode::deterministic() { return at::globalContext().deterministicAlgorithms(); }

}  // namespace keel::platform
