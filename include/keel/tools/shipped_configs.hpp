#pragma once

#include <string>

namespace keel::tools {

/// The text of configs/NAME.yaml, as it was when keel was built.
std::string shipped_config(const std::string& name);

}  // namespace keel::tools
