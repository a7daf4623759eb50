#pragma once

#include "tasks/forecaster/dataset.hpp"

namespace keel::tasks::forecast {

/// What known covariates add to each target, by linear regression. A method that cannot read them forecasts the rest.
class Effects {
 public:
  Effects() = default;
  /// On the changes from one season to the next, within the `rows` of each timeline.
  Effects(const Dataset& data, const std::vector<RowRange>& rows, const std::vector<int64_t>& seasons);

  /// For the cells that Dataset::cells() gives, or a scalar 0. A missing covariate keeps its last value.
  [[nodiscard]] at::Tensor of(const at::Tensor& ends, const at::Tensor& series, int64_t rows) const;

 private:
  const Dataset* data_ = nullptr;
  at::Tensor covariates_;  // [series, known]: those of each series' item.
  at::Tensor slopes_;      // fp64, of that shape.
};

}  // namespace keel::tasks::forecast
