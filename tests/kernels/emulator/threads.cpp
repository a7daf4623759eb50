#include "threads.hpp"

#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <span>

#include "machine.hpp"

namespace keel::emulator {
namespace {

constexpr size_t kStackBytes = size_t{64} << 10;

[[gnu::noinline]] void jump_to(Jump& target) { __builtin_longjmp(target.data(), 1); }

[[gnu::noinline]] void transfer(Jump& from, Jump& to) {
  if (__builtin_setjmp(from.data()) == 0) jump_to(to);
}

void thread_main() {
  while (true) {
    pause_for(Pause::finished);
    (*machine.kernel)();
    const Thread& self = machine.self();
    check(self.copies.empty() && !self.sending && self.products.size() == 1 && self.products[0].empty(),
          "the thread ended with copies or products in flight");
  }
}

[[gnu::noinline]] void create_thread() {
  machine.self().stack = std::make_unique_for_overwrite<char[]>(kStackBytes);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = machine.self().stack.get(), .ss_flags = 0, .ss_size = kStackBytes};
  makecontext(&context, thread_main, 0);
  if (__builtin_setjmp(machine.scheduler.data()) == 0) setcontext(&context);
}

Pause run_warp(int warp) {
  const Thread& leader = machine.block().threads[32UL * warp];
  do {
    for (machine.thread = 32 * warp; machine.thread < 32 * (warp + 1); ++machine.thread) {
      transfer(machine.scheduler, machine.self().jump);
      check(machine.self().pause == leader.pause, "the lanes of a warp wait at different places");
    }
  } while (leader.pause == Pause::warp);
  machine.progressed |= leader.pause != Pause::polling;
  return leader.pause;
}

/// If all of `warps` wait for `reason`, lets them go on.
bool release(std::span<Pause> warps, Pause reason) {
  if (std::ranges::count(warps, reason) < std::ssize(warps)) return false;
  std::ranges::fill(warps, Pause::polling);
  return true;
}

void run_cluster(int blocks, int warps) {
  std::vector<Pause> pauses(static_cast<size_t>(blocks) * warps, Pause::polling);
  const bool backwards = machine.first_block / blocks % 2 == 1;
  while (!release(pauses, Pause::finished)) {
    machine.progressed = release(pauses, Pause::cluster);
    for (machine.rank = 0; machine.rank < blocks; ++machine.rank) {
      const std::span own = std::span(pauses).subspan(static_cast<size_t>(machine.rank) * warps, warps);
      do {
        for (int i = 0; i < warps; ++i) {
          const int warp = backwards ? warps - 1 - i : i;
          if (own[warp] == Pause::polling) own[warp] = run_warp(warp);
        }
      } while (release(own, Pause::block));
    }
    check(machine.progressed, "deadlock: no warp can go on");
  }
}

}  // namespace

void check(bool holds, const char* problem) {
  if (holds) return;
  std::cerr << machine.name << ", block " << block_index() << ", thread " << machine.thread << ": " << problem << "\n";
  std::abort();
}

void pause_for(Pause reason) {
  Thread& thread = machine.self();
  thread.pause = reason;
  transfer(thread.jump, machine.scheduler);
}

void run(const char* name, const Grid& grid, bool hopper, const std::function<void()>& kernel) {
  const int cluster = std::max(grid.cluster, 1);
  machine.name = name;
  check(grid.threads % 32 == 0 && grid.threads <= 1024 && grid.shared_bytes <= (hopper ? 227 : 99) * 1024 &&
            grid.cluster <= (hopper ? 8 : 0) && grid.blocks % cluster == 0,
        "the GPU could not launch this grid");
  machine.kernel = &kernel;
  machine.blocks = static_cast<int>(grid.blocks);
  machine.shared_bytes = grid.shared_bytes;
  while (std::ssize(machine.cluster) < cluster) machine.cluster.push_back(std::make_unique<Block>());
  for (machine.first_block = 0; machine.first_block < machine.blocks; machine.first_block += cluster) {
    for (machine.rank = 0; machine.rank < cluster; ++machine.rank) {
      std::memset(machine.block().shared.data(), 0xff, machine.shared_bytes);
      machine.block().barriers.clear();
      for (machine.thread = 0; machine.thread < grid.threads; ++machine.thread) {
        if (!machine.self().stack) create_thread();
        machine.self().collectives = 0;
      }
    }
    run_cluster(cluster, grid.threads / 32);
  }
}

int thread_index() { return machine.thread; }
int block_index() { return machine.first_block + machine.rank; }
int block_count() { return machine.blocks; }
void sync_block() { pause_for(Pause::block); }
void meet_warp() { pause_for(Pause::warp); }
char* exchange_buffer() {
  return machine.block().exchange[machine.thread / 32][machine.self().collectives++ % 2].data();
}

char* shared_memory(int offset, int bytes) {
  check(offset >= 0 && offset + bytes <= machine.shared_bytes && offset % bytes == 0, "bad address in shared memory");
  return machine.block().shared.data() + offset;
}

void start_copy(int offset, const void* source, int bytes) {
  check(reinterpret_cast<uintptr_t>(source) % bytes == 0, "misaligned source of a copy");
  std::memset(shared_memory(offset, bytes), 0xff, bytes);
  machine.self().copies.push_back({offset, source, bytes});
}

void wait_copies() {
  for (const Copy& copy : machine.self().copies) {
    if (copy.source == nullptr) {
      std::memset(machine.block().shared.data() + copy.offset, 0, copy.bytes);
    } else {
      std::memcpy(machine.block().shared.data() + copy.offset, copy.source, copy.bytes);
    }
  }
  machine.self().copies.clear();
}

uint16_t to_16_bits(kernels::Element element, float value) {
  return element == kernels::Element::bf16 ? c10::BFloat16(value).x : c10::Half(value).x;
}

float from_16_bits(kernels::Element element, uint16_t bits) {
  if (element == kernels::Element::bf16) return c10::BFloat16(bits, c10::BFloat16::from_bits());
  return c10::Half(bits, c10::Half::from_bits());
}

}  // namespace keel::emulator
