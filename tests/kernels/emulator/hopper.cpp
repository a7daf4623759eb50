#include "hopper.hpp"

#include <c10/util/Float8_e4m3fn.h>

#include <bit>
#include <utility>

#include "machine.hpp"

namespace keel::emulator {
namespace {

/// The 16 terms of one row or column of a product, by the canonical layouts of NVIDIA's PTX ISA manual.
std::array<float, 16> terms(const Product& product, uint64_t descriptor, bool transposed, int index) {
  const auto field = [&](int shift) { return static_cast<int>((descriptor >> shift) & 0x3fff) << 4; };
  std::array<float, 16> values{};
  for (int k = 0; k < 16; ++k) {
    const int row = transposed ? k : index;
    const int column = transposed ? index : k;
    const int address = field(0) + row / 8 * field(32) + row % 8 * 128 + column / 64 * field(16) + column % 64 * 2;
    const char* pair = shared_memory(swizzled(address), 2);
    values[k] = product.fp8_byte < 0 ? from_16_bits(product.element, *reinterpret_cast<const uint16_t*>(pair))
                                     : static_cast<float>(std::bit_cast<c10::Float8_e4m3fn>(pair[product.fp8_byte]));
  }
  return values;
}

void compute(Product product) {
  const int lane = machine.thread % 32;
  for (int r = 0; r < 2 && product.left != 0; ++r)
    product.left_rows[r] =
        terms(product, product.left, product.left_transposed, machine.thread / 32 % 4 * 16 + 8 * r + lane / 4);
  for (int i = 0; i < 2 * product.pieces; ++i) {
    const std::array<float, 16> right =
        terms(product, product.right, product.transposed, i / 2 * 8 + lane % 4 * 2 + i % 2);
    for (int r = 0; r < 2; ++r) {
      float& sum = product.sums[i / 2][2 * r + i % 2];
      if (!product.add) sum = 0;
      for (int k = 0; k < 16; ++k) sum += product.left_rows[r][k] * right[k];
    }
  }
}

Barrier& find_barrier(Block& block, int offset) {
  check(block.barriers.contains(offset), "the barrier was not initialised");
  return block.barriers[offset];
}

void settle(Barrier& barrier) {
  machine.progressed = true;
  if (barrier.missing > 0 || barrier.bytes != 0) return;
  ++barrier.phase;
  barrier.missing = barrier.arrivals;
}

void arrive(Barrier& barrier, int expected_bytes) {
  check(barrier.missing-- > 0, "too many arrivals at a barrier");
  barrier.bytes += expected_bytes;
  settle(barrier);
}

}  // namespace

void start_product(const Product& product) {
  machine.self().products.back().emplace_back([product] { compute(product); });
}

void commit_products() { machine.self().products.emplace_back(); }

void wait_products(int pending) {
  for (auto& commits = machine.self().products; std::ssize(commits) > pending + 1; commits.pop_front()) {
    for (const auto& product : commits.front()) product();
  }
  meet_warp();
}

void mbarrier_init(int barrier, int arrivals) {
  shared_memory(barrier, 8);
  machine.block().barriers[barrier] = {arrivals, arrivals};
}

void mbarrier_expect(int barrier, int bytes) { arrive(find_barrier(machine.block(), barrier), bytes); }
void mbarrier_arrive_at(int rank, int barrier) { arrive(find_barrier(*machine.cluster.at(rank), barrier), 0); }

void mbarrier_wait(int barrier, unsigned parity) {
  Barrier& own = find_barrier(machine.block(), barrier);
  while (true) {
    meet_warp();
    for (const auto& [offset, bytes] : std::exchange(own.deliveries, {})) {
      std::memcpy(machine.block().shared.data() + offset, bytes.data(), bytes.size());
      own.bytes -= static_cast<int>(bytes.size());
      settle(own);
    }
    if (*gather(own.phase % 2 != parity)) break;
    pause_for(Pause::polling);
  }
  machine.progressed = true;
}

void sync_first(int threads) {
  constexpr int kOutsideSharedMemory = -1;
  Barrier& own = machine.block().barriers.try_emplace(kOutsideSharedMemory, Barrier{threads, threads}).first->second;
  const unsigned parity = own.phase % 2;
  mbarrier_expect(kOutsideSharedMemory, 0);
  mbarrier_wait(kOutsideSharedMemory, parity);
}

void send_floats(float* target, int offset, int bytes, bool adds) {
  const auto* source = reinterpret_cast<const float*>(shared_memory(offset, 16));
  machine.self().sending = [target, adds, values = std::vector(source, source + bytes / 4)] {
    for (size_t i = 0; i < values.size(); ++i) target[i] = adds ? target[i] + values[i] : values[i];
  };
}

void set_when_sent(int& word, int value) {
  std::exchange(machine.self().sending, nullptr)();
  word = value;
  machine.progressed = true;
}

void await_value(const int& word, int value) {
  while (!*gather(word == value)) pause_for(Pause::polling);
}

void sync_cluster() { pause_for(Pause::cluster); }

char* peer_memory(int rank, int offset, int bytes) {
  return machine.cluster.at(rank)->shared.data() + (shared_memory(offset, bytes) - machine.block().shared.data());
}

void deliver(int rank, int offset, std::vector<char> bytes, int barrier) {
  check(offset >= 0 && offset % 16 == 0 && offset + std::ssize(bytes) <= machine.shared_bytes,
        "bad target in shared memory");
  Block& block = rank < 0 ? machine.block() : *machine.cluster.at(rank);
  std::memset(block.shared.data() + offset, 0xff, bytes.size());
  find_barrier(block, barrier).deliveries.emplace_back(offset, std::move(bytes));
  machine.progressed = true;
}

}  // namespace keel::emulator
