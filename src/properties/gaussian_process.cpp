#include "properties/gaussian_process.hpp"

#include <ATen/ATen.h>

namespace keel::properties {
namespace {

constexpr double kLeastVariance = 1e-9;

at::Tensor matern(const at::Tensor& distances, double length) {
  const at::Tensor r = distances * (std::sqrt(5) / length);
  return (1 + r + r.square() / 3) * (-r).exp();
}

at::Tensor left_of(const at::Tensor& whitened) { return (1 - whitened.square().sum(0)).clamp_min(kLeastVariance); }

}  // namespace

GaussianProcess::GaussianProcess(at::Tensor points, const at::Tensor& values) : points_(std::move(points)) {
  const at::Tensor distances = at::cdist(points_, points_);
  const at::Tensor identity = at::eye(values.size(0), values.options());
  double least = HUGE_VAL;
  for (const double length : {1, 2, 4}) {
    for (const double noise : {0.003, 0.01, 0.03, 0.1, 0.3}) {
      const at::Tensor factor = at::linalg_cholesky(matern(distances, length) + noise * identity);
      const at::Tensor whitened = at::linalg_solve_triangular(factor, values.unsqueeze(1), /*upper=*/false).squeeze(1);
      const double variance = std::max(whitened.square().mean().item<double>(), kLeastVariance);
      const double cost = std::log(variance) + 2 * factor.diagonal().log().mean().item<double>();
      if (cost < least)
        std::tie(least, length_, noise_, variance_, factor_, values_) =
            std::tie(cost, length, noise, variance, factor, whitened);
    }
  }
}

at::Tensor GaussianProcess::whitened(const at::Tensor& points) const {
  return at::linalg_solve_triangular(factor_, matern(at::cdist(points_, points), length_), /*upper=*/false);
}

std::pair<at::Tensor, at::Tensor> GaussianProcess::predict(const at::Tensor& points) const {
  const at::Tensor known = whitened(points);
  return {known.t().mv(values_), variance_ * left_of(known)};
}

std::vector<int64_t> GaussianProcess::pick(const at::Tensor& points, int64_t count, const Merit& merit) const {
  const at::Tensor known = at::constant_pad_nd(whitened(points), {0, 0, 0, count});
  const at::Tensor at_first = left_of(known);
  at::Tensor left = at_first;
  std::vector<int64_t> picked;
  for (int64_t row = points_.size(0); row < known.size(0); ++row) {
    at::Tensor merits = merit(picked.size(), left / at_first).nan_to_num();
    if (!picked.empty()) merits = merits.index_fill(0, at::tensor(picked), -HUGE_VAL);
    const int64_t best = picked.emplace_back(merits.argmax().item<int64_t>());
    const at::Tensor covariance =
        matern((points - points[best]).norm(2, 1), length_) - known.t().mv(known.select(1, best));
    known[row].copy_(covariance / (left[best] + noise_).sqrt());
    left = (left - known[row].square()).clamp_min(kLeastVariance);
  }
  return picked;
}

}  // namespace keel::properties
