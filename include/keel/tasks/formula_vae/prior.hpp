#pragma once

#include <ATen/core/Tensor.h>

#include "keel/core/random.hpp"

namespace keel::tasks::vae {

/// A mixture with a Gaussian at each training latent, whose covariance is that of its nearest neighbours. The KL
/// weight is too light for the standard normal to describe the latents: most of its draws spell nothing like the data.
class LatentPrior {
 public:
  /// `latents` is [rows, latent], on the host.
  explicit LatentPrior(at::Tensor latents) : latents_(std::move(latents)) {}

  [[nodiscard]] const at::Tensor& latents() const { return latents_; }

  /// A draw from the Gaussian at each of `centres`, which may be any points; `spread` scales its deviations.
  [[nodiscard]] at::Tensor around(const at::Tensor& centres, double spread, Random& random) const;

 private:
  at::Tensor latents_;
};

}  // namespace keel::tasks::vae
