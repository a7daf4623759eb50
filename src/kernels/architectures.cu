#include "keel/core/strings.hpp"
#include "keel/kernels/launch.hpp"

namespace keel::kernels {

std::string architectures() {
  std::vector<std::string> names;
  for (const int architecture : {__CUDA_ARCH_LIST__}) names.push_back(concat("sm_", architecture / 10));
  return join(names, ", ");
}

}  // namespace keel::kernels
