#include "optim/adamw.hpp"

#include <ATen/ATen.h>

#include "ops/adamw.hpp"

namespace keel::optim {

AdamW::AdamW(Group group, const OptimizerConfig& config, double weight_decay, nn::TensorMap& state)
    : group_(std::move(group)), config_(config), weight_decay_(weight_decay) {
  for (size_t i = 0; i < group_.values.size(); ++i) {
    first_moments_.push_back(state["adamw.first_moment." + group_.names[i]] = at::zeros_like(group_.values[i]));
    second_moments_.push_back(state["adamw.second_moment." + group_.names[i]] = at::zeros_like(group_.values[i]));
  }
}

void AdamW::step(const Update& update, ops::Backend backend) const {
  std::vector<ops::Operand> narrow;
  narrow.reserve(group_.weights.size());
  for (const nn::Weight* weight : group_.weights) narrow.push_back(weight != nullptr ? weight->copy() : ops::Operand());
  ops::adamw({group_.values, group_.gradients(update), first_moments_, second_moments_, narrow, update.divisor,
              update.lr, update.count, update.rejected, config_.beta1, config_.beta2, config_.epsilon, weight_decay_},
             backend);
}

}  // namespace keel::optim
