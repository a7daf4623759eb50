#pragma once

#include <ATen/core/Tensor.h>
#include <nlohmann/json.hpp>

#include <atomic>

#include "core/failure.hpp"
#include "core/non_copyable.hpp"
#include "distributed/launch.hpp"

namespace keel::distributed {

using Message = nlohmann::json;

/// The stretch of some rows that one rank takes.
struct Shard {
  int64_t first = 0;
  int64_t count = 0;
};

inline constexpr const char* kRankLost = "rank_lost";

/// The message for a failure that a rank has raised.
std::string describe(const Failure& failure);

/// The processes that train one model. All ranks must make the same calls that involve the others, in the same order.
class ProcessGroup : NonCopyable {
 public:
  /// Of this process alone.
  ProcessGroup() = default;
  /// Meets the other ranks. From now on, one that gives no sign of life for `timeout_seconds` ends the run.
  ProcessGroup(const Launch& launch, double timeout_seconds);

  static ProcessGroup& alone();

  /// Whether a launcher made this group, even if of one rank, and it has not been left.
  [[nodiscard]] bool is_launched() const { return state_ != nullptr; }
  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int world_size() const { return size_; }
  [[nodiscard]] bool is_first() const { return rank_ == 0; }

  /// Shards follow each other in the order of the ranks, and differ by one row at most.
  [[nodiscard]] Shard shard(int64_t rows) const;
  [[nodiscard]] int owner_of(int64_t row, int64_t rows) const;

  /// Readies all_reduce() for tensors on `device`, and returns the name of the library that does it.
  std::string connect(c10::Device device);

  /// Starts replacing `tensor` by its sum over the ranks. Call the result before reading it; on a GPU that makes the
  /// stream wait and not the host, so both calls can be part of a graph.
  [[nodiscard]] std::function<void()> start_all_reduce(const at::Tensor& tensor);
  void all_reduce(const at::Tensor& tensor) { start_all_reduce(tensor)(); }

  /// The same, but each rank gets only its `own` part of the sum. The parts are equal, and in the order of the ranks.
  [[nodiscard]] std::function<void()> start_reduce_scatter(at::Tensor own, at::Tensor whole);
  /// Starts filling `whole` with each rank's own part of it.
  [[nodiscard]] std::function<void()> start_all_gather(at::Tensor whole);
  /// Of a flat tensor whose size is a multiple of the number of ranks.
  [[nodiscard]] at::Tensor own_part(const at::Tensor& whole) const { return whole.chunk(size_)[rank_]; }

  /// Replaces `tensor` by that of rank 0.
  void broadcast(const at::Tensor& tensor);

  /// Every rank's message, by rank. It goes from host to host, and waits for all.
  std::vector<Message> all_gather(const Message& own);
  /// The same on another connection, for the thread that writes a checkpoint.
  std::vector<Message> all_gather_of_writers(const Message& own);

  /// Whether this process is waiting for the others just now. It may be called from any thread.
  [[nodiscard]] bool is_waiting() const;

  /// Ends every rank of a launched group, over a failure that this one met alone. The others may be waiting on their
  /// devices, where nothing can interrupt them, so each process is ended from another thread. Of several failures, the
  /// first counts. One without a guard's name leaves no crash bundle.
  [[noreturn]] void raise(Failure failure);

  /// `report` runs on rank 0, on another thread, before a failure ends the process; it returns the message to log.
  /// Once this call has replaced it, it no longer runs.
  void on_failure(std::function<std::string(const Failure&)> report);

  /// Waits until all ranks have come here. After that, none needs another.
  void leave();

 private:
  struct State;
  State& state() { return *state_; }

  int rank_ = 0;
  int size_ = 1;
  std::atomic<State*> state_ =
      nullptr;  // Never freed: taking a connection down can hang, and the process is about to end.
};

}  // namespace keel::distributed
