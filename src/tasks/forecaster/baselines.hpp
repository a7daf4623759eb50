#pragma once

#include "tasks/forecaster/effects.hpp"

namespace keel::tasks::forecast {

inline constexpr std::array<const char*, 3> kBaselineNames = {"last_value", "seasonal_naive", "ridge"};

/// The rows of each timeline that simple methods are fitted on: all before its `held_out` ones, on which ridge's
/// penalty is chosen.
struct FittedRows {
  /// Those before `ends`, with the last eighth held out at first.
  static FittedRows before(const series::Table& table, const std::vector<int64_t>& ends);

  [[nodiscard]] std::vector<RowRange> learned(const series::Table& table) const;

  std::vector<RowRange> held_out;
  bool learns_held_out = false;
};

/// Of each timeline: `given` if above 0, and else the calendar's. It is 1 where the `rows` do not fill one.
std::vector<int64_t> seasons_of(const series::Table& table, const std::vector<RowRange>& rows, int64_t given);

/// The forecasts that a model has to beat. In their inputs a missing value is the one before it.
class Baselines {
 public:
  Baselines(const Dataset& data, const Effects& effects, const FittedRows& rows, std::vector<int64_t> seasons,
            int64_t horizon);

  /// [3, origins, targets, horizon]
  at::Tensor operator()(const Group& group, const at::Tensor& origins) const;

  [[nodiscard]] int64_t lookback() const { return lookback_; }

 private:
  /// XᵀX and XᵀY side by side, over the windows whose targets lie in the `parts`, in the `units` of each series.
  [[nodiscard]] at::Tensor products(const std::vector<RowRange>& parts, const std::vector<double>& units) const;
  /// Without the effects of covariates.
  [[nodiscard]] at::Tensor rest(const at::Tensor& ends, const at::Tensor& series, int64_t rows) const;

  const Dataset& data_;
  const Effects& effects_;
  std::vector<int64_t> seasons_;
  int64_t horizon_;
  int64_t lookback_ = 1;
  at::Tensor ridge_;  // [lookback, horizon], for all series alike, on values less the lookback's mean.
};

}  // namespace keel::tasks::forecast
