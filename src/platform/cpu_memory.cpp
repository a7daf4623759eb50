#include "platform/cpu_memory.hpp"

#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/alloc_cpu.h>
#include <malloc.h>
#include <unistd.h>

#include <atomic>
#include <fstream>

#include "core/strings.hpp"

namespace keel::platform::cpu_memory {
namespace {

constexpr size_t kHeaderBytes = 64;  // Holds the size, and keeps LibTorch's alignment.

/// Of the machine's memory, or of the container's share of it, what tensors can take before the process is killed.
int64_t machine_bytes() {
  int64_t bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  if (int64_t share = 0; std::ifstream("/sys/fs/cgroup/memory.max") >> share) bytes = std::min(bytes, share);
  return bytes / 8 * 7;
}

std::atomic<int64_t> held_bytes = 0;
std::atomic<int64_t> peak_bytes = 0;
std::atomic<int64_t> limit_bytes = machine_bytes();

void release(void* data) {
  if (data == nullptr) return;
  void* start = static_cast<char*>(data) - kHeaderBytes;
  held_bytes -= *static_cast<int64_t*>(start);
  c10::free_cpu(start);
}

class CountingAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    if (bytes == 0) return {nullptr, c10::Device(c10::kCPU)};
    const auto size = static_cast<int64_t>(bytes);
    TORCH_CHECK_WITH(OutOfMemoryError, size <= limit_bytes - held_bytes, "CPU out of memory. Tried to allocate ",
                     bytes_text(size), " with ", bytes_text(held_bytes), " of ", bytes_text(limit_bytes), " in use.");
    void* start = c10::alloc_cpu(bytes + kHeaderBytes);
    *static_cast<int64_t*>(start) = size;
    peak_bytes = std::max(peak_bytes.load(), held_bytes += size);
    void* data = static_cast<char*>(start) + kHeaderBytes;
    return {data, data, release, c10::Device(c10::kCPU)};
  }

  [[nodiscard]] c10::DeleterFnPtr raw_deleter() const override { return release; }
  void copy_data(void* target, const void* source, size_t count) const override {
    default_copy_data(target, source, count);
  }
};

}  // namespace

void install() {
  static auto* const allocator = new CountingAllocator;  // Tensors may outlive any destructor.
  c10::SetCPUAllocator(allocator, 1);
  // A step frees and takes the same tensors over and over. Left alone, glibc returns them to the system each time.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 512 << 20);
}

gpu::Memory usage() { return {held_bytes, peak_bytes, limit_bytes}; }
void reset_peak() { peak_bytes = held_bytes.load(); }
void limit(int64_t bytes) { limit_bytes = std::min(bytes, machine_bytes()); }

}  // namespace keel::platform::cpu_memory
