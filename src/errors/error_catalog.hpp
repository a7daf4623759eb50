#pragma once

#include <optional>
#include <string_view>

#include "core/error.hpp"

namespace keel::errors {

/// What an error message of CUDA, its libraries or PyTorch most likely means.
struct KnownError {
  const char* name;
  const char* cause;
  const char* next_step;
  ExitCode code = ExitCode::device;
  bool ends_context = false;  ///< Nothing can be read from the GPU afterwards.
  bool shows_cause = true;    ///< If not, the message is only a status that many causes lead to.
};

/// Where the text holds several errors, the one that is more often the cause of the others.
std::optional<KnownError> recognize_error(std::string_view text);

}  // namespace keel::errors
