// Linked in place of the kernels when there is no CUDA compiler. The choice of backend never leads here.

#include "core/error.hpp"
#include "kernels/attention/attention.hpp"
#include "kernels/attention/paths.hpp"
#include "kernels/attention/short.hpp"
#include "kernels/checks/checks.hpp"
#include "kernels/nsa/selection.hpp"
#include "kernels/optimizer/optimizer.hpp"
#include "kernels/pointwise/pointwise.hpp"
#include "kernels/products/adapter_gradients.hpp"
#include "kernels/products/fused_product.hpp"
#include "kernels/products/grouped_products.hpp"
#include "kernels/rollout/rollout.hpp"
#include "kernels/sampling/sampling.hpp"
#include "kernels/vae/posterior.hpp"
#include "kernels/vae/vae_loss.hpp"

namespace keel::kernels {
namespace {

[[noreturn]] void absent() {
  throw InputError("this keel was built without CUDA kernels; install nvcc and build again");
}

}  // namespace

std::string architectures() { return ""; }
bool outruns_cudnn(int, int64_t) { absent(); }
bool draws_runs(const Attention&) { absent(); }
void attention_forward(const Attention&, uint16_t*, Stream) { absent(); }
void choose_blocks(const Attention&, const Selection&, Stream) { absent(); }
int64_t summed_query_tiles(const Attention&) { absent(); }
void attention_backward(const Attention&, const AttentionGradients&, Stream) { absent(); }
void attention_statistics(const Statistics&, Stream) { absent(); }
void number_entries(const Attention&, const BlockLists&, Stream) { absent(); }
void plan_chunks(const Attention&, const BlockLists&, const int32_t*, Stream) { absent(); }
void selected_forward(const Attention&, const BlockLists&, const PartialOutputs&, Stream) { absent(); }
void selected_backward(const Attention&, const BlockLists&, const PartialOutputs&, const SelectedGradients&, Stream) {
  absent();
}
void choose_blocks_by_keys(const Attention&, const Selection&, Stream) { absent(); }
void score_decoded_blocks(const Attention&, float*, Stream) { absent(); }
void score_decoded_keys(const Attention&, float*, Stream) { absent(); }
void rank_decoded_blocks(const Attention&, const float*, const Selection&, Stream) { absent(); }
bool takes_rollout(const Rollout&) { absent(); }
void roll_out(const Rollout&, Stream) { absent(); }
void add_norm_forward(const AddNorm&, Stream) { absent(); }
void add_norm_backward(const AddNorm&, const AddNormGradients&, Stream) { absent(); }
void adamw(const AdamWStep&, Stream) { absent(); }
void adamw_with_fp8_copies(const AdamWStep&, const Fp8Copies&, bool, Stream) { absent(); }
void write_fp8_copies(const Fp8Copies&, Stream) { absent(); }
void norms(const Norms&, Stream) { absent(); }
void cross_entropy(const Logits&, Stream) { absent(); }
void span_means(const SpanMeans&, Stream) { absent(); }
void matvec(const Matvec&, Stream) { absent(); }
void quantize(const Quantize&, Stream) { absent(); }
void cached_means(const CachedMeans&, Stream) { absent(); }
void short_attention(const ShortAttention&, Stream) { absent(); }
void path_attention(const PathAttention&, Stream) { absent(); }
void scale_unless_by_one(float*, int64_t, const float*, Stream) { absent(); }
void sum_parts(const PartSums&, Stream) { absent(); }
bool groups_product(int64_t, int64_t) { absent(); }
void grouped_products(const GroupedProducts&, Stream) { absent(); }
void gated_fp8_product(const FusedProduct&, bool, uint16_t*, const PackedGates&, const Fp8Target&, Stream) { absent(); }
bool fuses_product(int64_t, int64_t, double) { absent(); }
void gelu_product(const FusedProduct&, bool, uint16_t*, uint16_t*, Stream) { absent(); }
void gated_product(const FusedProduct&, bool, uint16_t*, uint16_t*, Stream) { absent(); }
void gated_gradient_product(const FusedProduct&, bool, uint16_t*, uint16_t*, Stream) { absent(); }
void rope_product(const FusedProduct&, const Rope&, bool, uint16_t*, Stream) { absent(); }
void exponential_product(const FusedProduct&, const ExponentialLoss&, Stream) { absent(); }
void expand_nf4(const Nf4Codes&, uint16_t*, Stream) { absent(); }
void first_difference(const Difference&, Stream) { absent(); }
void find_spike(const Spike&, Stream) { absent(); }
void draw_tokens(const TokenDraw&, Stream) { absent(); }
int64_t adapter_gradients_room(const AdapterGradients&) { absent(); }
void adapter_gradients(const AdapterGradients&, Stream) { absent(); }
void sample_posterior(const Posterior&, Stream) { absent(); }
void vae_loss(const VaeLoss&, Stream) { absent(); }
void glu(const Glu&, Stream) { absent(); }
void rope_forward(const Rope&, uint16_t*, const CacheWrite&, Stream) { absent(); }
int most_rope_parts() { absent(); }
void rope_backward(const Rope&, const RopeGradients&, Stream) { absent(); }

}  // namespace keel::kernels
