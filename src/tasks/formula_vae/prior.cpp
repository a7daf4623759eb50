#include "keel/tasks/formula_vae/prior.hpp"

#include <ATen/ATen.h>

#include <cmath>

#include "keel/tasks/formula_vae/examples.hpp"

namespace keel::tasks::vae {

at::Tensor LatentPrior::around(const at::Tensor& centres, double spread, Random& random) const {
  constexpr int64_t kNeighbours = 64;
  constexpr int64_t kCentresAtOnce = 256;
  const int64_t count = std::min(kNeighbours, latents_.size(0));
  ops::Tensors draws;
  for (const at::Tensor& part : centres.split(kCentresAtOnce)) {
    const at::Tensor nearest = std::get<1>(at::cdist(part, latents_).topk(count, 1, /*largest=*/false));
    const at::Tensor neighbours = at::embedding(latents_, nearest);
    // A sum of the deviations with normal weights has their covariance.
    const at::Tensor weights = drawn({part.size(0), 1, count}, [&] { return random.normal(); });
    draws.push_back(part + weights.bmm(neighbours - neighbours.mean(1, true)).squeeze(1) * (spread / std::sqrt(count)));
  }
  return at::cat(draws);
}

}  // namespace keel::tasks::vae
