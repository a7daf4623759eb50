// The kernels, compiled as C++ against the emulated primitives.

#include "kernels/add_norm.cu"
#include "kernels/attention_backward_keys.cu"
#include "kernels/attention_backward_queries.cu"
#include "kernels/attention_forward.cu"
#include "kernels/choose_blocks.cu"
#include "kernels/rotary.cu"
#include "kernels/swiglu.cu"

namespace keel::kernels {

std::string architectures() { return "emulated"; }

}  // namespace keel::kernels
