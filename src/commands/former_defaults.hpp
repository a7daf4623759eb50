#pragma once

#include "core/strings.hpp"

namespace keel::commands {

/// A run stores every key, so one that its config lacks is younger than the run. These `key=value` texts say how keel
/// behaved before each such key existed, where that is not the key's default.
Strings former_defaults();

/// The same for keys that only say how a run's own data was read. They hold when it is evaluated or resumed, but not
/// for a new run that starts from its weights or its config.
Strings former_reading();

}  // namespace keel::commands
