#include "keel/kernels/launch.hpp"

namespace keel::kernels {

std::string architectures() { return KEEL_ARCHITECTURES; }

}  // namespace keel::kernels
