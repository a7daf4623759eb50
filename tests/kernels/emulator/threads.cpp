#include "threads.hpp"

#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>
#include <ucontext.h>

#include <array>
#include <cstdlib>
#include <iostream>
#include <vector>

namespace keel::emulator {
namespace {

constexpr size_t kStackBytes = size_t{64} << 10;
constexpr int kMaxThreads = 1024;
constexpr int kMaxShared = 99 * 1024;

enum class Pause { warp, block, finished };

struct Copy {
  int offset;
  const void* source;
  int bytes;
};

// swapcontext() makes a system call, so it only starts a coroutine; after that, the compiler's own jumps switch.
using Jump = std::array<void*, 5>;

struct Thread {
  Jump jump{};
  std::vector<char> stack;
  std::vector<Copy> copies;
  Pause pause = Pause::finished;
  unsigned collectives = 0;
};

struct Machine {
  const char* name = "";
  const std::function<void()>* kernel = nullptr;
  int blocks = 0;
  int block = 0;
  int thread = 0;
  int shared_bytes = 0;
  Jump scheduler{};
  std::array<Thread, kMaxThreads> threads;
  alignas(128) std::array<char, kMaxShared> shared{};
  alignas(128) std::array<std::array<char, 32 * 64>, 2> exchange{};
};

Machine machine;

void check(bool holds, const char* problem) {
  if (holds) return;
  std::cerr << machine.name << ", block " << machine.block << ", thread " << machine.thread << ": " << problem << "\n";
  std::abort();
}

[[gnu::noinline]] void jump_to(Jump& target) { __builtin_longjmp(target.data(), 1); }

[[gnu::noinline]] void transfer(Jump& from, Jump& to) {
  if (__builtin_setjmp(from.data()) == 0) jump_to(to);
}

void pause_for(Pause reason) {
  Thread& thread = machine.threads[machine.thread];
  thread.pause = reason;
  transfer(thread.jump, machine.scheduler);
}

void thread_main() {
  while (true) {
    pause_for(Pause::finished);
    (*machine.kernel)();
    check(machine.threads[machine.thread].copies.empty(), "the thread ended with copies in flight");
  }
}

[[gnu::noinline]] void create_thread(int index) {
  machine.thread = index;
  std::vector<char>& stack = machine.threads[index].stack;
  stack.resize(kStackBytes);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = stack.data(), .ss_flags = 0, .ss_size = stack.size()};
  makecontext(&context, thread_main, 0);
  if (__builtin_setjmp(machine.scheduler.data()) == 0) setcontext(&context);
}

Pause run_warp(int warp) {
  const Thread& leader = machine.threads[32UL * warp];
  do {
    for (machine.thread = 32 * warp; machine.thread < 32 * (warp + 1); ++machine.thread) {
      Thread& thread = machine.threads[machine.thread];
      transfer(machine.scheduler, thread.jump);
      check(thread.pause == leader.pause, "the lanes of a warp wait at different places");
    }
  } while (leader.pause == Pause::warp);
  return leader.pause;
}

void run_block(int warps) {
  std::memset(machine.shared.data(), 0xff, machine.shared_bytes);
  for (Pause pause = Pause::block; pause == Pause::block;) {
    for (int i = 0; i < warps; ++i) {
      const Pause reached = run_warp(machine.block % 2 == 0 ? i : warps - 1 - i);
      check(i == 0 || reached == pause, "only some warps reach a barrier");
      pause = reached;
    }
  }
}

}  // namespace

void run(const char* name, int blocks, int threads, int shared_bytes, const std::function<void()>& kernel) {
  machine.name = name;
  check(threads % 32 == 0 && threads <= kMaxThreads && shared_bytes <= kMaxShared, "sm_86 could not launch this grid");
  machine.kernel = &kernel;
  machine.blocks = blocks;
  machine.shared_bytes = shared_bytes;
  for (int i = 0; i < threads; ++i) {
    if (machine.threads[i].stack.empty()) create_thread(i);
  }
  for (machine.block = 0; machine.block < blocks; ++machine.block) run_block(threads / 32);
}

int thread_index() { return machine.thread; }
int block_index() { return machine.block; }
int block_count() { return machine.blocks; }
void sync_block() { pause_for(Pause::block); }
void meet_warp() { pause_for(Pause::warp); }
char* exchange_buffer() { return machine.exchange[machine.threads[machine.thread].collectives++ % 2].data(); }

char* shared_memory(int offset, int bytes) {
  check(offset >= 0 && offset + bytes <= machine.shared_bytes && offset % bytes == 0, "bad address in shared memory");
  return machine.shared.data() + offset;
}

void start_copy(int offset, const void* source, int bytes) {
  check(reinterpret_cast<uintptr_t>(source) % bytes == 0, "misaligned source of a copy");
  std::memset(shared_memory(offset, bytes), 0xff, bytes);
  machine.threads[machine.thread].copies.push_back({offset, source, bytes});
}

void wait_copies() {
  std::vector<Copy>& copies = machine.threads[machine.thread].copies;
  for (const Copy& copy : copies) {
    if (copy.source == nullptr) {
      std::memset(machine.shared.data() + copy.offset, 0, copy.bytes);
    } else {
      std::memcpy(machine.shared.data() + copy.offset, copy.source, copy.bytes);
    }
  }
  copies.clear();
}

uint16_t to_16_bits(kernels::Element element, float value) {
  return element == kernels::Element::bf16 ? c10::BFloat16(value).x : c10::Half(value).x;
}

float from_16_bits(kernels::Element element, uint16_t bits) {
  if (element == kernels::Element::bf16) return c10::BFloat16(bits, c10::BFloat16::from_bits());
  return c10::Half(bits, c10::Half::from_bits());
}

}  // namespace keel::emulator
