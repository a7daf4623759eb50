#pragma once

#include <array>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <vector>

// The state of the emulated GPU.
namespace keel::emulator {

enum class Pause { warp, polling, block, cluster, finished };

struct Copy {
  int offset;
  const void* source;
  int bytes;
};

// swapcontext() makes a system call, so it only starts a coroutine; after that, the compiler's own jumps switch.
using Jump = std::array<void*, 5>;

struct Thread {
  Jump jump{};
  std::unique_ptr<char[]> stack;
  std::vector<Copy> copies;

  std::deque<std::vector<std::function<void()>>> products{1};  ///< The commits in flight, and the open one.
  std::function<void()> sending;
  Pause pause = Pause::finished;
  unsigned collectives = 0;
};

struct Barrier {
  int arrivals = 0;
  int missing = 0;
  int bytes = 0;
  unsigned phase = 0;
  std::vector<std::pair<int, std::vector<char>>> deliveries;  ///< They land when a thread waits for them.
};

struct Block {
  alignas(1024) std::array<char, 227UL * 1024> shared{};
  alignas(128) std::array<std::array<std::array<char, 32UL * 64>, 2>, 32> exchange{};
  std::array<Thread, 1024> threads;
  std::map<int, Barrier> barriers;
};

struct Machine {
  const char* name = "";
  const std::function<void()>* kernel = nullptr;
  int blocks = 0;
  int first_block = 0;  ///< Of the cluster that is running.
  int rank = 0;
  int thread = 0;
  int shared_bytes = 0;
  bool progressed = false;
  Jump scheduler{};
  std::vector<std::unique_ptr<Block>> cluster;

  Block& block() { return *cluster[rank]; }
  Thread& self() { return block().threads[thread]; }
};

inline Machine machine;

void check(bool holds, const char* problem);
void pause_for(Pause reason);

}  // namespace keel::emulator
