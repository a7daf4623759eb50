#include "optim/muon.hpp"

#include <ATen/ATen.h>

#include <cmath>

namespace keel::optim {
namespace {

constexpr int kNewtonSchulzSteps = 5;
constexpr std::array kNewtonSchulz{3.4445, -4.7750, 2.0315};  // Of x, x^3 and x^5.
constexpr double kAdamWRms = 0.2;

/// Takes the singular values of each bf16 matrix to between about 0.7 and 1.2.
at::Tensor orthogonalized(at::Tensor x) {
  const auto [linear, cubic, quintic] = kNewtonSchulz;
  const bool is_tall = x.size(1) > x.size(2);  // The Gram matrix is that of the shorter side.
  x.div_(at::linalg_vector_norm(x, 2, {1, 2}, true).clamp_min(1e-7));
  for (int i = 0; i < kNewtonSchulzSteps; ++i) {
    const at::Tensor gram = is_tall ? x.mT().bmm(x) : x.bmm(x.mT());
    const at::Tensor factor = at::baddbmm(gram, gram, gram, cubic, quintic);
    x = is_tall ? at::baddbmm(x, x, factor, linear) : at::baddbmm(x, factor, x, linear);
  }
  return x;
}

}  // namespace

Muon::Muon(Group group, const OptimizerConfig& config, nn::TensorMap& state)
    : group_(std::move(group)), config_(config) {
  const at::Tensor& first = group_.values.front();
  momentum_ = at::zeros({std::ssize(group_.values), first.size(0), first.size(1)}, first.options());
  for (int64_t i = 0; i < momentum_.size(0); ++i) state["muon.momentum." + group_.names[i]] = momentum_[i];
}

void Muon::step(const Update& update) const {
  const at::Tensor rejected = update.rejected > 0;
  const at::Tensor gradients = ops::upcast(at::stack(group_.gradients(update))).div_(update.divisor);
  at::Tensor momentum = momentum_;
  at::where_out(momentum, rejected, momentum, momentum.lerp(gradients, 1 - config_.momentum));
  const at::Tensor direction = orthogonalized(gradients.lerp_(momentum, config_.momentum).to(at::kBFloat16));

  // Only x * 1 + -0 leaves every x as it is.
  const double size = kAdamWRms * std::sqrt(std::max(momentum.size(1), momentum.size(2)));
  const at::Tensor rate = at::where(rejected, 0, update.lr);
  const at::Tensor change = direction.masked_fill_(rejected, 0) * (rate * -size).view({1, 1, 1});
  at::_foreach_mul_(group_.values, 1 - rate * config_.weight_decay);
  at::_foreach_add_(group_.values, change.unbind());
}

}  // namespace keel::optim
