// All that keel knows of what earlier versions stored. Readers get the present form, and no earlier one is written.
#pragma once

#include "core/config.hpp"
#include "core/json.hpp"

namespace keel {

/// Brings a file of `format` up to its present version. Format::parse() calls this.
void migrate(const Format& format, Json& file);

/// A run stores every key, so one that its config lacks is younger than the run. These `key=value` texts say how keel
/// behaved before each such key existed, where that is not the key's default.
Strings former_defaults();

/// The same for keys that only say how a run's own data was read. They hold when it is evaluated or resumed, but not
/// for a new run that starts from its weights or its config.
Strings former_reading();

/// Gives a run's config its former defaults. Keys that no longer exist become fallbacks, which nobody need ask for.
void migrate(Config& config, const std::string& source);

}  // namespace keel
