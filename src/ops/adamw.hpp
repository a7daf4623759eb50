#pragma once

#include "ops/operand.hpp"

namespace keel::ops {

/// One step of AdamW (Loshchilov and Hutter, 2019). The lists have an fp32 tensor for each weight.
struct AdamWStep {
  Tensors values;
  Tensors gradients;  ///< Times `divisor`. For the kernel, all with a copy in FP8 may be in bf16.
  Tensors first_moments;
  Tensors second_moments;
  std::vector<Operand> copies;  ///< As write_copies() takes them, or empty. They are current, and stay so.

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

/// Each copy is in 16 bits, or in both layouts of FP8. Those get what operand() gives a weight in bf16, from a kernel.
void write_copies(const std::vector<Operand>& copies, const Tensors& values);

/// The kernel writes past autograd, so the values keep their versions.
void adamw(const AdamWStep& step, Backend backend);

}  // namespace keel::ops
