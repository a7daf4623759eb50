#include "commands/former_defaults.hpp"

namespace keel::commands {

Strings former_defaults() { return {"model.nsa.choice=compressed"}; }

}  // namespace keel::commands
