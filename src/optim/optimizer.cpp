#include "optim/optimizer.hpp"

#include <ATen/ATen.h>

#include "platform/gpu.hpp"

namespace keel::optim {

Optimizer::Optimizer(const std::vector<nn::Parameter>& parameters, const OptimizerConfig& config, c10::Device device,
                     ops::Backend backend)
    : config_(config),
      backend_(backend),
      weights_(nn::weights_of(parameters)),
      count_(at::zeros({}, at::dtype(at::kLong).device(device))),
      state_{{"adamw.count", count_}} {
  // The state is there to stay, and would hold on to the large blocks that loading the weights has left free.
  if (device.is_cuda()) gpu::release_cached_memory();
  std::map<double, Group> by_decay;
  std::map<std::vector<int64_t>, Group> by_shape;
  for (size_t i = 0; i < parameters.size(); ++i) {
    const nn::Parameter& own = parameters[i];
    Group& group = config.takes_muon(own) ? by_shape[own.value.sizes().vec()]
                                          : by_decay[nn::is_matrix(own.kind) ? config.weight_decay : 0];
    group.indices.push_back(i);
    group.names.push_back(own.name);
    group.values.push_back(own.value);
    group.weights.push_back(own.weight.get());
  }
  for (const auto& [decay, group] : by_decay) adamw_.emplace_back(group, config, decay, state_);
  for (const auto& [shape, group] : by_shape) muon_.emplace_back(group, config, state_);
}

void Optimizer::step(const ops::Tensors& gradients, const at::Tensor& scale, const at::Tensor& norm,
                     const at::Tensor& lr, const at::Tensor& rejected) {
  const at::NoGradGuard no_gradients;
  count_.add_(~rejected);
  const at::Tensor divisor = config_.clip > 0 ? scale * (norm / config_.clip).clamp_min(1) : scale;
  Update update{gradients, divisor, lr, count_.to(at::kFloat), rejected.to(at::kFloat)};
  for (const Muon& group : muon_) group.step(update);
  if (config_.algorithm == Algorithm::muon) update.lr = lr * config_.adamw_lr_factor;
  for (const AdamW& group : adamw_) group.step(update, backend_);
  nn::Weight::refresh_copies(weights_);
}

}  // namespace keel::optim
