#include "platform/cpu_sharing.hpp"

#include <ATen/Parallel.h>
#include <dlfcn.h>

#include <fstream>
#include <mutex>
#include <thread>

#include "core/files.hpp"
#include "core/log.hpp"

namespace keel::platform {
namespace {

constexpr std::chrono::milliseconds kLook(100);
constexpr std::chrono::seconds kYield(3);

using ParallelRegion = void (*)(void (*body)(void*), void* data, unsigned threads, unsigned flags);

/// How long the living threads of this process have been ready to run, but without a core.
std::chrono::nanoseconds time_in_queue() {
  std::chrono::nanoseconds total(0);
  std::error_code ended;
  for (fs::directory_iterator task("/proc/self/task", ended); task != fs::directory_iterator(); task.increment(ended)) {
    int64_t running = 0;
    int64_t queued = 0;
    if (std::ifstream(task->path() / "schedstat") >> running >> queued) total += std::chrono::nanoseconds(queued);
  }
  return total;
}

// libgomp has no call to change its spin count, but its manual says that it hardly spins while it has more threads than
// there are cores. So this holds a team of sleeping ones. They end with the thread that started them.
void stop_spinning_for_a_while(ParallelRegion parallel) {
  const auto nap = [](void*) { std::this_thread::sleep_for(kYield); };
  std::thread(parallel, +nap, nullptr, std::thread::hardware_concurrency() + 1, 0).join();
}

[[noreturn]] void watch_the_queue(ParallelRegion parallel) {
  for (bool has_said = false;;) {
    const std::chrono::nanoseconds before = time_in_queue();
    std::this_thread::sleep_for(kLook);
    if (time_in_queue() - before < kLook / 2) continue;
    if (!std::exchange(has_said, true)) log::info("the cores are shared, so idle threads sleep instead of spinning");
    stop_spinning_for_a_while(parallel);
  }
}

}  // namespace

void yield_cores_when_shared() {
  const auto parallel = reinterpret_cast<ParallelRegion>(dlsym(RTLD_DEFAULT, "GOMP_parallel"));
  const bool user_decides = std::getenv("OMP_WAIT_POLICY") != nullptr || std::getenv("GOMP_SPINCOUNT") != nullptr;
  if (parallel == nullptr || user_decides || at::get_num_threads() == 1) return;
  static std::once_flag started;
  std::call_once(started, [&] { std::thread(watch_the_queue, parallel).detach(); });
}

}  // namespace keel::platform
