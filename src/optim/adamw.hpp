#pragma once

#include "optim/group.hpp"

namespace keel::optim {

class AdamW {
 public:
  /// Adds its moments to `state`.
  AdamW(Group group, const OptimizerConfig& config, double weight_decay, nn::TensorMap& state);
  void step(const Update& update, ops::Backend backend) const;

 private:
  Group group_;
  OptimizerConfig config_;
  double weight_decay_;
  ops::Tensors first_moments_;
  ops::Tensors second_moments_;
};

}  // namespace keel::optim
