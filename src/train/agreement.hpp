#pragma once

#include "run/run_folder.hpp"
#include "train/interruption.hpp"
#include "train/step.hpp"

// What the hosts of several ranks tell each other, so that all take the same decisions at the same step.
namespace keel::train {

/// Where training starts, which rank 0 alone finds out.
struct StartingPoint {
  run::Progress progress;
  bool is_validated = false;
  std::optional<int64_t> profile_step;
  fs::path checkpoint;  ///< That rank 0 has restored, if any.
};

/// Whether every rank can write into the `run` of rank 0, which alone has that argument.
bool all_can_write(distributed::ProcessGroup& group, const run::RunWriter* run);

/// Gives every rank the training state and the `point` of rank 0.
StartingPoint broadcast_start(distributed::ProcessGroup& group, Step& step, const StartingPoint& point);

/// The hosts talk only after a step whose record says that one of them has something to tell.
class Agreement {
 public:
  Agreement(distributed::ProcessGroup& group, int64_t rows_per_step) : group_(group), rows_(rows_per_step) {}

  // For the next gather_events().
  void post(guards::Event event) { posted_.push_back(std::move(event)); }
  void post(const Interruption::Request& request) { own_request_ = request; }
  [[nodiscard]] bool has_posted() const { return own_request_ || !posted_.empty(); }

  /// The events of all ranks on a step whose control flag is set: each once, with the rank at fault if there is one.
  std::vector<guards::Event> gather_events(StepResult result);

  /// A request to stop that all ranks know of.
  [[nodiscard]] const std::optional<Interruption::Request>& request() const { return request_; }

 private:
  distributed::ProcessGroup& group_;
  int64_t rows_;
  std::vector<guards::Event> posted_;
  std::optional<Interruption::Request> own_request_;
  std::optional<Interruption::Request> request_;
};

}  // namespace keel::train
