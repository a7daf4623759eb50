#pragma once

#include "optim/adamw.hpp"
#include "optim/muon.hpp"

namespace keel::optim {

/// AdamW, or Muon for the hidden matrices and AdamW for the rest. The learning rate, the step count and the decision to
/// skip all live on the device.
class Optimizer {
 public:
  Optimizer(const std::vector<nn::Parameter>& parameters, const OptimizerConfig& config, c10::Device device,
            ops::Backend backend = ops::Backend::reference);

  /// Applies gradients / scale, clipped; `norm` is their joint norm after that division. If `rejected`, no parameter,
  /// moment or count changes by a bit.
  void step(const ops::Tensors& gradients, const at::Tensor& scale, const at::Tensor& norm, const at::Tensor& lr,
            const at::Tensor& rejected);

  /// int64, on the device: of applied steps.
  [[nodiscard]] const at::Tensor& count() const { return count_; }
  [[nodiscard]] const nn::TensorMap& state_dict() const { return state_; }

 private:
  OptimizerConfig config_;
  ops::Backend backend_;
  std::vector<nn::Weight*> weights_;  // A step leaves their copies current.
  std::vector<AdamW> adamw_;
  std::vector<Muon> muon_;
  at::Tensor count_;
  nn::TensorMap state_;
};

}  // namespace keel::optim
