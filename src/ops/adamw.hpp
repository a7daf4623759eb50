#pragma once

#include "ops/backend.hpp"

namespace keel::ops {

/// One step of AdamW (Loshchilov and Hutter, 2019). The lists have an fp32 tensor for each weight.
struct AdamWStep {
  Tensors values;
  Tensors gradients;  ///< Times `divisor`.
  Tensors first_moments;
  Tensors second_moments;
  Tensors copies;  ///< In 16 bits, or undefined. Those that are defined get the new values.

  // fp32 scalars on the device.
  at::Tensor divisor;
  at::Tensor lr;
  at::Tensor count;     ///< Of applied steps, this one included.
  at::Tensor rejected;  ///< If it is 1 and not 0, nothing changes.

  double beta1;
  double beta2;
  double epsilon;
  double weight_decay;
};

/// The kernel writes past autograd, so the values keep their versions.
void adamw(const AdamWStep& step, Backend backend);

}  // namespace keel::ops
