#pragma once

#include "core/failure.hpp"

namespace keel::errors {

/// The exit code of an error that is no failure of training, and so leaves no bundle: bad input, or a failed write.
std::optional<ExitCode> plain_error_code(const std::exception& error);

/// Names what was thrown and says what to do about it. `step` and `stage` are left for the caller.
Failure diagnose(const std::exception& error, bool with_advice = true);

inline bool is_out_of_memory(const std::exception& error) { return diagnose(error).cause() == Cause::out_of_memory; }

}  // namespace keel::errors
