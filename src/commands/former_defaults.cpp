#include "commands/former_defaults.hpp"

namespace keel::commands {

Strings former_defaults() { return {"model.nsa.choice=compressed", "data.declared_tokens=false"}; }

Strings former_reading() { return {"data.bad_characters=replace", "data.deduplicate=false"}; }

}  // namespace keel::commands
