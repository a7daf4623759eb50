#include "models/forecasting/quantiles.hpp"

#include <ATen/ATen.h>

#include <algorithm>
#include <cmath>

namespace keel::forecasting {

std::vector<double> decile_levels() { return {0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9}; }

at::Tensor interpolation(const std::vector<double>& known, const std::vector<double>& wanted) {
  at::Tensor map = at::zeros({std::ssize(known), std::ssize(wanted)}, at::kDouble);
  auto weight = map.accessor<double, 2>();
  for (int64_t i = 0; i < std::ssize(wanted); ++i) {
    const double level = wanted[i];
    const int64_t above = std::upper_bound(known.begin() + 1, known.end() - 1, level) - known.begin();
    const auto place = [&](double at) {
      return level < known.front() || level > known.back() ? std::log(at / (1 - at)) : at;
    };
    weight[above][i] = (place(level) - place(known[above - 1])) / (place(known[above]) - place(known[above - 1]));
    weight[above - 1][i] = 1 - weight[above][i];
  }
  return map;
}

at::Tensor masses(const std::vector<double>& levels) {
  const at::Tensor edges = at::cat({at::zeros(1, at::kDouble), at::tensor(levels), at::ones(1, at::kDouble)});
  const at::Tensor widths = edges.slice(0, 2) - edges.slice(0, 0, -2);
  return widths / widths.sum();
}

at::Tensor pinball_loss(const at::Tensor& errors, const at::Tensor& levels) {
  return at::maximum(levels * errors, (levels - 1) * errors);
}

}  // namespace keel::forecasting
