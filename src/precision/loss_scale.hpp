#pragma once

#include "guards/step_guards.hpp"

namespace keel::precision {

struct LossScaleConfig {
  static LossScaleConfig read(Config& config);

  double initial = 4096;
  double floor = 1;
  int64_t growth_steps = 200;  ///< The scale doubles after so many steps without an overflow.
};

/// The fp32 scalar on the device by which a step multiplies its loss. Without a `config`, as in bf16, it is 1.
at::Tensor loss_scale(guards::Checks& checks, const std::optional<LossScaleConfig>& config, c10::Device device);

/// fp16_overflow and loss_scale_floor; and the next step's scale. Without a `config`, the guard non_finite_gradient.
guards::GradientCheck overflow_check(const std::optional<LossScaleConfig>& config);

}  // namespace keel::precision
