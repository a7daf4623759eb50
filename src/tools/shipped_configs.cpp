#include "keel/tools/shipped_configs.hpp"

#include <map>

namespace keel::tools {

std::string shipped_config(const std::string& name) {
  const std::map<std::string, std::string> configs = {
#include "shipped_configs.inc"
  };
  return configs.at(name);
}

}  // namespace keel::tools
