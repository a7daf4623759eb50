#pragma once

#include <optional>

#include "core/error.hpp"

namespace keel {

/// The kinds of trouble that keel acts on. Those up to `broken_gate` lie in the numbers rather than in code or files,
/// so other batches or a lower rate may help.
enum class Cause {
  divergence,
  spike,
  instability,
  non_finite_gradient,
  non_finite_loss,
  broken_gate,
  constant_gate,
  master_weights,
  out_of_memory,
  rank_lost,
  other,
};

/// Of a guard's name, or that of a known error.
Cause cause_of(std::string_view guard);
inline bool is_numerical(Cause cause) { return cause <= Cause::broken_gate; }

/// What a training loop is doing.
enum class Stage {
  none,
  starting,
  start_up,
  reading,
  passes,
  waiting,
  step,
  between_steps,
  evaluation,
  checkpoint,
  profile,
  rollback,
  bundle,
  ended
};

/// As bundles and heartbeats spell it.
const char* stage_name(Stage stage);
Stage stage_named(std::string_view name);

/// Why a run ends early.
struct Failure {
  /// "GUARD at step N: MESSAGE", with the rank if one is at fault.
  [[nodiscard]] std::string text() const {
    return concat(guard, " at step ", step, rank ? concat(" on rank ", *rank) : "", ": ", message);
  }

  [[nodiscard]] Cause cause() const { return cause_of(guard); }

  std::string guard;  ///< A guard's name, or that of a known error such as out_of_memory.
  std::string message;
  ExitCode code = ExitCode::guard;
  bool device_lost = false;
  int64_t step = 0;
  Stage stage = Stage::none;  ///< That until the training loop has filled in `step`.
  std::optional<int> rank;    ///< Of several ranks, the one at fault.
  Strings also;               ///< What other guards said of the same step.
};

/// A Failure on its way up to the training loop.
class TrainingError : public Error {
 public:
  explicit TrainingError(Failure cause) : Error(cause.code, cause.message), failure(std::move(cause)) {}
  Failure failure;
};

}  // namespace keel
