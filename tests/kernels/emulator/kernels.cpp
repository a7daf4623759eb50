// The kernels, compiled as C++ against the emulated primitives.

#include "kernels/attention/backward_keys.cu"
#include "kernels/attention/backward_queries.cu"
#include "kernels/attention/forward.cu"
#include "kernels/attention/hopper_backward.cu"
#include "kernels/attention/hopper_forward.cu"
#include "kernels/attention/paths.cu"
#include "kernels/attention/short.cu"
#include "kernels/attention/statistics.cu"
#include "kernels/checks/checks.cu"
#include "kernels/nsa/block_lists.cu"
#include "kernels/nsa/choose_blocks.cu"
#include "kernels/nsa/choose_by_keys.cu"
#include "kernels/nsa/choose_decoded_blocks.cu"
#include "kernels/nsa/hopper_choose_by_keys.cu"
#include "kernels/nsa/selected_backward.cu"
#include "kernels/nsa/selected_forward.cu"
#include "kernels/pointwise/adamw.cu"
#include "kernels/pointwise/add_norm.cu"
#include "kernels/pointwise/cross_entropy.cu"
#include "kernels/pointwise/glu.cu"
#include "kernels/pointwise/matvec.cu"
#include "kernels/pointwise/nf4.cu"
#include "kernels/pointwise/quantize.cu"
#include "kernels/pointwise/rope.cu"
#include "kernels/pointwise/scale.cu"
#include "kernels/pointwise/span_means.cu"
#include "kernels/pointwise/sum_parts.cu"
#include "kernels/products/exponential_product.cu"
#include "kernels/products/gated_fp8_product.cu"
#include "kernels/products/gated_products.cu"
#include "kernels/products/gelu_products.cu"
#include "kernels/products/grouped_products.cu"
#include "kernels/rollout/rollout.cu"
#include "kernels/vae/posterior.cu"
#include "kernels/vae/vae_loss.cu"

namespace keel::kernels {

std::string architectures() { return "emulated"; }

}  // namespace keel::kernels
