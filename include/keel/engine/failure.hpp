#pragma once

#include <exception>

#include "keel/core/error.hpp"

namespace keel::engine {

/// Why a run ended early.
struct Failure {
  std::string guard;  ///< A guard's name, or that of a known error such as out_of_memory.
  std::string message;
  ExitCode code = ExitCode::guard;
  bool device_lost = false;
  int64_t step = 0;
  std::string phase;
};

/// Names what was thrown and says what to do about it. `step` and `phase` are left for the caller.
Failure diagnose(const std::exception& error, bool with_advice = true);

}  // namespace keel::engine
