#include "kernels/common/values.cuh"
#include "kernels/vae/posterior.hpp"

namespace keel::kernels {
namespace {

template <Element E>
KEEL_KERNEL(256, 1)
posterior_kernel(Posterior p) {
  const int64_t at = int64_t{256} * block_index() + thread_index();
  if (at >= p.size) return;
  const float relative = unpack<E>(p.raw[at]).x / p.limit;
  const float squeezed = tanhf(relative);
  const float offset = expf(0.5F * squeezed * p.limit) * p.noise[at];
  if (p.d_narrow_mean != nullptr) {
    const float d_log_variance = p.log_variance[at] + 0.5F * offset * p.sample[at];
    p.d_narrow_mean[at] = static_cast<uint16_t>(pack<E>(p.mean[at] + p.sample[at], 0));
    p.d_raw[at] = static_cast<uint16_t>(pack<E>(d_log_variance * (1 - squeezed * squeezed), 0));
    return;
  }
  p.sample[at] = offset + (p.mean[at] = unpack<E>(p.narrow_mean[at]).x);
  p.log_variance[at] = squeezed * p.limit;
  p.saturated[at] = fabsf(relative) > kSaturatedFrom;
}

}  // namespace

void sample_posterior(const Posterior& problem, Stream stream) {
  with_element(problem.element, [&](auto element) {
    launch("posterior", posterior_kernel<decltype(element)::value>, {divide_up(problem.size, 256), 256, 0}, stream,
           problem);
  });
}

}  // namespace keel::kernels
