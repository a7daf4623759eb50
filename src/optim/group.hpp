#pragma once

#include "nn/parameters.hpp"
#include "nn/weight.hpp"

// What the algorithms have in common.
namespace keel::optim {

enum class Algorithm { adamw, muon };

struct OptimizerConfig {
  [[nodiscard]] bool takes_muon(const nn::Parameter& parameter) const {
    return algorithm == Algorithm::muon && parameter.kind == nn::Kind::matrix && parameter.value.dim() == 2;
  }

  double beta1 = 0.9;
  double beta2 = 0.95;
  double epsilon = 1e-8;
  double weight_decay = 0.1;  ///< Of matrices alone.
  double clip = 1;            ///< Of the gradients' joint norm; 0 for none.
  Algorithm algorithm = Algorithm::adamw;
  double momentum = 0.95;      ///< Muon's.
  double adamw_lr_factor = 1;  ///< Beside Muon.
};

/// One step's inputs. All but the gradients are fp32 scalars on the device.
struct Update {
  ops::Tensors gradients;  ///< Of all groups, times `divisor`.
  at::Tensor divisor;
  at::Tensor lr;
  at::Tensor count;     ///< Of applied steps, this one included.
  at::Tensor rejected;  ///< 1 or 0.
};

/// Parameters that are updated alike, in the same launches.
struct Group {
  [[nodiscard]] ops::Tensors gradients(const Update& update) const {
    ops::Tensors own;
    for (const size_t i : indices) own.push_back(update.gradients[i]);
    return own;
  }

  std::vector<size_t> indices;
  std::vector<std::string> names;
  ops::Tensors values;
  std::vector<const nn::Weight*> weights;  ///< Null for a value that has none.
};

}  // namespace keel::optim
