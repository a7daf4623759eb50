#include "distributed/process_group.hpp"

#include <ATen/ATen.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>

#include <thread>

#include "distributed/collectives.hpp"
#include "distributed/exchange.hpp"
#include "distributed/watch.hpp"
#include "platform/gpu.hpp"

namespace keel::distributed {
namespace {

constexpr double kMeetingPatience = 5;  // Times the timeout: machines start their ranks at different times.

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
    ++waiting;
    const auto done = c10::make_scope_exit([&] { --waiting; });
    try {
      return wait();
    } catch (const std::exception& error) {
      watch.suspect(error.what());
    }
  }

  /// On a GPU the result makes the stream wait, and not the host.
  std::function<void()> waiter(const c10::intrusive_ptr<c10d::Work>& work, const at::Tensor& tensor) {
    if (tensor.is_cuda()) return [work] { work->wait(); };
    return [this, work] { awaiting([&] { work->wait(); }); };
  }

  Launch launch;
  Store store;
  Watch watch;
  Collectives collectives;
  std::atomic<int> waiting = 0;  // Threads.
  Exchange exchange{store, launch, "exchange"};
  std::optional<Exchange> of_writers;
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
  state().of_writers.emplace(state().store->clone(), state().launch, "writers");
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
  return state().waiter(state().collectives->allreduce(tensors), tensor);
}

std::function<void()> ProcessGroup::start_reduce_scatter(at::Tensor own, at::Tensor whole) {
  return state().waiter(state().collectives->_reduce_scatter_base(own, whole), own);
}

std::function<void()> ProcessGroup::start_all_gather(at::Tensor whole) {
  at::Tensor own = own_part(whole);
  return state().waiter(state().collectives->_allgather_base(whole, own), whole);
}

void ProcessGroup::broadcast(const at::Tensor& tensor) {
  if (!is_launched()) return;
  std::vector tensors{tensor.detach()};
  state().awaiting([&] { state().collectives->broadcast(tensors)->wait(); });
}

std::vector<Message> ProcessGroup::all_gather(const Message& own) {
  if (!is_launched()) return {own};
  return state().awaiting([&] { return state().exchange.all_gather(own); });
}

std::vector<Message> ProcessGroup::all_gather_of_writers(const Message& own) {
  return state().awaiting([&] { return state().of_writers->all_gather(own); });
}

bool ProcessGroup::is_waiting() const {
  const State* launched = state_;
  return launched != nullptr && launched->waiting > 0;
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
