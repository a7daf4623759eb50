#pragma once

#include "ops/backend.hpp"

namespace keel::ops {

/// A VAE's, in fp32 [rows, latent].
struct Posterior {
  at::Tensor mean;
  at::Tensor log_variance;
  at::Tensor sample;     ///< The mean, plus the deviation times the noise if there is any.
  at::Tensor saturated;  ///< Where the log-variance is pressed against its limit.
};

/// Squeezes `raw` log-variances into -limit to limit, so that their exponential is finite in any precision.
Posterior bounded_posterior(const at::Tensor& mean, const at::Tensor& raw, double limit, const at::Tensor& noise,
                            Backend backend);

}  // namespace keel::ops
