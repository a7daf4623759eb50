#pragma once

#include <ATen/core/Tensor.h>

namespace keel::properties {

/// A Gaussian process with a Matern kernel, whose length and noise are the likeliest of a few. Unlike trees, it grows
/// more uncertain with the distance from all rows, and it can tell what one experiment will say about another.
class GaussianProcess {
 public:
  /// fp64 `points` [rows, n] that lie about 1 from their mean, and standardized `values` [rows].
  GaussianProcess(at::Tensor points, const at::Tensor& values);

  /// The mean and the variance [rows] at other points.
  [[nodiscard]] std::pair<at::Tensor, at::Tensor> predict(const at::Tensor& points) const;

  using Merit = std::function<at::Tensor(size_t pick, const at::Tensor& share_left)>;
  /// Picks `count` of `points` one after another. `merit` gives each one's, from the share of its variance that would
  /// be left once those picked so far were measured. So a pick makes its neighbours less attractive.
  [[nodiscard]] std::vector<int64_t> pick(const at::Tensor& points, int64_t count, const Merit& merit) const;

 private:
  [[nodiscard]] at::Tensor whitened(const at::Tensor& points) const;

  at::Tensor points_;
  double length_ = 0;
  double noise_ = 0;
  double variance_ = 0;
  at::Tensor factor_;  // Cholesky's, of the rows' correlations.
  at::Tensor values_;  // Whitened by it.
};

}  // namespace keel::properties
