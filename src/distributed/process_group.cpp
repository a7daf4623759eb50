#include "distributed/process_group.hpp"

#include <ATen/ATen.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>

#include <thread>

#include "distributed/collectives.hpp"
#include "distributed/watch.hpp"
#include "platform/gpu.hpp"

namespace keel::distributed {
namespace {

constexpr size_t kPieceBytes = 4 << 20;  // The store takes values of up to 8 MiB.
constexpr double kMeetingPatience = 5;   // Times the timeout: machines start their ranks at different times.

std::chrono::milliseconds meeting_limit(double timeout_seconds) {
  return std::chrono::milliseconds(static_cast<int64_t>(1000 * kMeetingPatience * timeout_seconds));
}

}  // namespace

struct ProcessGroup::State {
  State(Launch given, Connections connections, double timeout_seconds)
      : launch(std::move(given)),
        store(std::move(connections.main)),
        watch(launch, std::move(connections.for_watch), timeout_seconds) {}

  /// Runs what blocks until the other ranks do their part. It fails if one of them is gone.
  template <typename Wait>
  auto awaiting(const Wait& wait) {
    waiting = true;
    const auto done = c10::make_scope_exit([&] { waiting = false; });
    try {
      return wait();
    } catch (const std::exception& error) {
      watch.suspect(error.what());
    }
  }

  Launch launch;
  Store store;
  Watch watch;
  Collectives collectives;
  std::atomic<bool> waiting = false;
  int64_t exchanges = 0;
  std::vector<std::string> posted;  // This rank's keys of the last exchange.
};

ProcessGroup::ProcessGroup(const Launch& launch, double timeout_seconds) : rank_(launch.rank), size_(launch.size) {
  // LibTorch would abort the process on an error of NCCL's, before the Watch could say which rank caused it.
  setenv("TORCH_NCCL_ASYNC_ERROR_HANDLING", "0", 1);
  // NCCL would listen on the first interface that is not loopback.
  if (launch.one_machine) setenv("NCCL_SOCKET_IFNAME", "lo", 0);
  state_ = new State(launch, meet(launch, meeting_limit(timeout_seconds)), timeout_seconds);
}

ProcessGroup& ProcessGroup::alone() {
  static ProcessGroup group;
  return group;
}

Shard ProcessGroup::shard(int64_t rows) const {
  const int64_t longer = rows % size_;
  return {rows / size_ * rank_ + std::min<int64_t>(rank_, longer), rows / size_ + (rank_ < longer ? 1 : 0)};
}

int ProcessGroup::owner_of(int64_t row, int64_t rows) const {
  const int64_t least = rows / size_;
  const int64_t longer = rows % size_;
  return static_cast<int>(row < longer * (least + 1) ? row / (least + 1) : (row - longer) / least);
}

std::string ProcessGroup::connect(c10::Device device) {
  const Store own = c10::make_intrusive<c10d::PrefixStore>("collectives", state().store->clone());
  state().collectives = (device.is_cuda() ? open_nccl : open_gloo)(own, state().launch);
  // NCCL connects on first use, which cannot be part of a graph.
  const at::Tensor ranks = at::ones({1}, device);
  try {
    all_reduce(ranks);
  } catch (const c10::DistBackendError& error) {
    throw DeviceError("NCCL cannot connect the ranks. ",
                      nccl_advice(state().launch, gpu::count(), error.what_without_backtrace()),
                      ". It said: ", error.what_without_backtrace());
  }
  if (device.is_cuda()) state().watch.poll_for_errors(nccl_error_probe(state().collectives));
  if (ranks.item<int>() != size_) throw DeviceError("a sum of 1 over ", size_, " ranks gave ", ranks.item<double>());
  return device.is_cuda() ? "NCCL" : "Gloo";
}

std::function<void()> ProcessGroup::start_all_reduce(const at::Tensor& tensor) {
  if (!is_launched()) return [] {};
  std::vector tensors{tensor};
  const c10::intrusive_ptr<c10d::Work> work = state().collectives->allreduce(tensors);
  if (tensor.is_cuda()) return [work] { work->wait(); };
  return [this, work] { state().awaiting([&] { work->wait(); }); };
}

void ProcessGroup::broadcast(const at::Tensor& tensor) {
  if (!is_launched()) return;
  std::vector tensors{tensor.detach()};
  state().awaiting([&] { state().collectives->broadcast(tensors)->wait(); });
}

std::vector<Message> ProcessGroup::all_gather(const Message& own) {
  if (!is_launched()) return {own};
  State& s = state();
  const auto key = [round = ++s.exchanges](int rank, size_t piece) {
    return concat("exchange/", round, "/", rank, "/", piece);
  };
  const std::vector<uint8_t> bytes = Message::to_cbor(own);
  return s.awaiting([&] {
    const std::vector<std::string> earlier = std::exchange(s.posted, {});
    // The last piece is the first that is not full.
    for (size_t first = 0; first <= bytes.size(); first += kPieceBytes) {
      s.posted.push_back(key(rank_, s.posted.size()));
      s.store->set(s.posted.back(),
                   std::vector(bytes.data() + first, bytes.data() + std::min(first + kPieceBytes, bytes.size())));
    }
    std::vector<Message> messages;
    for (int rank = 0; rank < size_; ++rank) {
      std::vector<uint8_t> whole;
      for (size_t piece = 0; whole.size() == piece * kPieceBytes; ++piece) {
        const std::vector<uint8_t> part = s.store->get(key(rank, piece));
        whole.insert(whole.end(), part.begin(), part.end());
      }
      messages.push_back(Message::from_cbor(whole));
    }
    // All have written in this round, so all have read the one before.
    for (const std::string& old : earlier) s.store->deleteKey(old);
    return messages;
  });
}

bool ProcessGroup::is_waiting() const {
  const State* launched = state_;
  return launched != nullptr && launched->waiting;
}

void ProcessGroup::raise(Failure failure) {
  failure.rank = rank_;
  state().watch.raise(failure);
}

void ProcessGroup::on_failure(std::function<std::string(const Failure&)> report) {
  if (is_launched() && is_first()) state().watch.on_failure(std::move(report));
}

void ProcessGroup::leave() {
  if (!is_launched()) return;
  all_gather({});
  State& s = *state_.exchange(nullptr);
  s.watch.stop();
  // Rank 0 may have the store, so it goes last.
  if (!is_first()) return s.store->set(concat("left/", rank_), std::vector<uint8_t>{1});
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(10);
  for (int rank = 1; rank < size_ && std::chrono::steady_clock::now() < deadline;) {
    if (s.store->check({concat("left/", rank)})) {
      ++rank;
    } else {
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
  }
}

}  // namespace keel::distributed
