#pragma once

#include "core/failure.hpp"

namespace keel::guards {

/// What a guard does when its check fails, from mild to severe.
enum class Action {
  off,
  warn,      ///< The step is applied.
  skip,      ///< The step changes no parameter and no optimizer state; training goes on.
  stop,      ///< Neither this step nor any already queued changes anything.
  rollback,  ///< What guards.recovery makes of a stop; no guard has it as its policy.
};

const char* action_name(Action action);

/// A place in a batch, counted from 0.
struct Location {
  int64_t row = 0;
  int64_t column = 0;
  bool is_label = false;  ///< A label is the token after its column's input.
};

/// A check that has failed: one line of events.jsonl.
struct Event {
  [[nodiscard]] Failure failure(int64_t step = 0, Stage stage = Stage::none) const {
    return {.guard = guard, .message = message, .step = step, .stage = stage, .rank = rank};
  }

  std::string guard;  ///< A stable name; docs/debugging.md lists them.
  Action action = Action::stop;
  std::string message;
  std::optional<Location> location;
  std::optional<int> rank;  ///< Of several ranks, the one at fault; none if that is all alike.
};

}  // namespace keel::guards
