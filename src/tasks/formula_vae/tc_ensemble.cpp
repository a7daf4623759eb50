#include "keel/tasks/formula_vae/tc_ensemble.hpp"

#include <ATen/ATen.h>

#include <cmath>

#include "keel/core/strings.hpp"
#include "keel/ops/autocast.hpp"

namespace keel::tasks::vae {
namespace {

constexpr int64_t kTcBins = 64;
constexpr double kTargetDeviation = 0.75;  // In bins.
constexpr double kSpareRange = 0.08;       // Beyond each end of the training rows' range.

}  // namespace

TcEnsemble::TcEnsemble(nn::Weights& weights, const EnsembleConfig& config, int64_t inputs)
    : config_(config), edges_(weights.add("tc_ensemble.edges", {kTcBins + 1}, {}, nn::Role::untrained)) {
  fit(at::empty({0}));
  for (int64_t i = 0; i <= config.layers; ++i) {
    const std::string name = concat("tc_ensemble.", i);
    const int64_t from = i == 0 ? inputs : config.width;
    const int64_t to = i == config.layers ? kTcBins : config.width;
    layers_.push_back(
        {name, weights.add(name + ".weight", {config.members, from, to}, {0, 1 / std::sqrt(from)}, nn::Role::matrix),
         weights.add(name + ".bias", {config.members, 1, to}, {}, nn::Role::vector)});
  }
}

void TcEnsemble::fit(const at::Tensor& tc) const {
  const double low = tc.numel() == 0 ? 0 : std::sqrt(tc.min().item<double>());
  const double high = tc.numel() == 0 ? 0 : std::sqrt(tc.max().item<double>());
  const double spare = kSpareRange * std::max(high - low, 0.1);
  edges_.copy_(at::linspace(low - spare, high + spare, kTcBins + 1));
}

at::Tensor TcEnsemble::logits(const at::Tensor& features, const nn::Pass& pass) const {
  at::Tensor x = features.expand({config_.members, -1, -1});
  for (size_t i = 0; i < layers_.size(); ++i) {
    if (i > 0) x = at::dropout(at::gelu(x), config_.dropout, pass.training);
    x = pass.seen(layers_[i].name, at::baddbmm(layers_[i].bias, x, layers_[i].weight));
  }
  return ops::widened(x);
}

at::Tensor TcEnsemble::loss(const at::Tensor& features, const at::Tensor& tc, const nn::Pass& pass) const {
  const at::Tensor place = ((tc.sqrt() - edges_[0]) / (edges_[1] - edges_[0])).clamp(0, kTcBins);
  const at::Tensor distance = at::arange(kTcBins, tc.options()) + 0.5 - place.unsqueeze(1);
  const at::Tensor target = ((distance / kTargetDeviation).square() * -0.5).softmax(1);
  return -(logits(features, pass).log_softmax(2) * target).sum(2).mean(0);
}

at::Tensor TcEnsemble::quantiles(const at::Tensor& features, const nn::Pass& pass) const {
  const ops::Autocast exact = ops::Autocast::off(features.device());
  const at::Tensor mass = logits(features, pass).softmax(2).mean(0);
  const at::Tensor before = mass.cumsum(1) - mass;
  ops::Tensors roots;
  for (const double level : {0.5, 0.05, 0.95}) {
    const at::Tensor bins_below = ((level - before) / mass.clamp_min(1e-12)).clamp(0, 1).sum(1);
    roots.push_back(edges_[0] + bins_below * (edges_[1] - edges_[0]));
  }
  return at::stack(roots, 1).clamp_min(0).square();
}

}  // namespace keel::tasks::vae
