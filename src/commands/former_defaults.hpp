#pragma once

#include "core/strings.hpp"

namespace keel::commands {

/// A run stores every key, so one that its config lacks is younger than the run. These `key=value` texts say how keel
/// behaved before each such key existed, where that is not the key's default.
Strings former_defaults();

}  // namespace keel::commands
