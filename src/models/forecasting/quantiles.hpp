#pragma once

#include <ATen/core/Tensor.h>

namespace keel::forecasting {

/// 0.1, 0.2, ... 0.9
std::vector<double> decile_levels();

/// fp64 [known, wanted]: the map from quantiles at two or more rising `known` levels to those at others. It is linear
/// between the known ones, and beyond them goes on as an exponential tail does.
at::Tensor interpolation(const std::vector<double>& known, const std::vector<double>& wanted);

/// fp64: the share of a distribution that each of its quantiles at `levels` stands for.
at::Tensor masses(const std::vector<double>& levels);

/// Of `errors`, which are a value less its quantile at the `levels`, to which they are broadcast.
at::Tensor pinball_loss(const at::Tensor& errors, const at::Tensor& levels);

}  // namespace keel::forecasting
