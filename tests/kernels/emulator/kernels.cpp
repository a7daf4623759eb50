// The kernels, compiled as C++ against the emulated primitives.

#include "kernels/add_norm.cu"
#include "kernels/attention_backward_keys.cu"
#include "kernels/attention_backward_queries.cu"
#include "kernels/attention_forward.cu"
#include "kernels/attention_statistics.cu"
#include "kernels/block_lists.cu"
#include "kernels/casts.cu"
#include "kernels/choose_blocks.cu"
#include "kernels/choose_decoded_blocks.cu"
#include "kernels/cross_entropy.cu"
#include "kernels/hopper_backward_keys.cu"
#include "kernels/hopper_backward_queries.cu"
#include "kernels/hopper_forward.cu"
#include "kernels/rollout.cu"
#include "kernels/rotary.cu"
#include "kernels/selected_backward.cu"
#include "kernels/selected_forward.cu"
#include "kernels/span_means.cu"
#include "kernels/swiglu.cu"

namespace keel::kernels {

std::string architectures() { return "emulated"; }

}  // namespace keel::kernels
