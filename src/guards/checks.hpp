#pragma once

#include <functional>

#include "guards/event.hpp"
#include "guards/record.hpp"
#include "nn/parameters.hpp"
#include "ops/backend.hpp"

namespace keel::guards {

/// What the guards ask about one step. The questions are device work, so they are captured with the step's graph and
/// asked again at each replay. The answers reach the host in the Record, where `Explain` puts them into words.
class Checks {
 public:
  /// Gets the values of `details`, end to end. It outlives the step's tensors and must not hold any.
  using Explain = std::function<std::string(Record::Values details)>;
  using Locate = std::function<Location(Record::Values details)>;

  /// `state` is what guards carry from step to step; it is stored in checkpoints.
  Checks(c10::Device device, nn::TensorMap& state, ops::Backend backend = ops::Backend::reference)
      : device_(device), backend_(backend), state_(state) {}

  [[nodiscard]] ops::Backend backend() const { return backend_; }

  /// `failed` is a bool scalar on the device. Where several checks fail, the one added first is the cause.
  void add(const std::string& guard, Action action, const at::Tensor& failed, const ops::Tensors& details,
           Explain explain, Locate locate = {});

  /// For a fault of the host's, seen while the step is being issued.
  void add_failure(const std::string& guard, Action action, const std::string& message);

  /// Has any() count the bool scalar `failed` of another rank, which also holds the words for it.
  void adopt(Action action, const at::Tensor& failed) { adopted_.emplace_back(action, failed); }

  /// A bool scalar: whether a check failed whose action is `least` or more severe.
  [[nodiscard]] at::Tensor any(Action least) const;

  /// The fp32 state of that name, created as `initial` on first use.
  at::Tensor state(const std::string& name, at::IntArrayRef shape = {}, double initial = 0);

  enum class When { applied, not_stopped };

  /// Has commit() set a state to `value`, depending on how the step ends. A stopped step leaves all state as it was,
  /// so that replaying it gives the same event.
  void update(const at::Tensor& state, const at::Tensor& value, When when);
  void commit(const at::Tensor& rejected, const at::Tensor& stopped);

  [[nodiscard]] Record& record() { return record_; }
  [[nodiscard]] const Record& record() const { return record_; }

  /// The checks that failed, in their order, from the values of record().pack().
  [[nodiscard]] std::vector<Event> events(Record::Values packed) const;

 private:
  struct Check {
    std::string guard;
    Action action;
    at::Tensor failed;
    size_t first_slot;  // The flag's; the details follow.
    size_t detail_count;
    Explain explain;
    Locate locate;
  };
  struct Update {
    at::Tensor state;
    at::Tensor value;
    When when;
  };

  c10::Device device_;
  ops::Backend backend_;
  nn::TensorMap& state_;
  Record record_;
  std::vector<Check> checks_;
  std::vector<std::pair<Action, at::Tensor>> adopted_;
  std::vector<Update> updates_;
};

}  // namespace keel::guards
