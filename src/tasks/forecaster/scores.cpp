#include "tasks/forecaster/scores.hpp"

#include <ATen/ATen.h>

#include <cmath>

#include "core/log.hpp"
#include "models/forecasting/quantiles.hpp"
#include "tasks/forecaster/baselines.hpp"

namespace keel::tasks::forecast {
namespace {

constexpr int64_t kMethods = 1 + kBaselineNames.size();
enum Kind : int64_t {
  kCount,
  kAbsolute,
  kSquared = kAbsolute + kMethods,
  kPinball = kSquared + kMethods,
  kCovered,
  kKinds
};

double mean_change(std::span<const double> values, size_t season) {
  double sum = 0;
  double count = 0;
  for (size_t row = season; row < values.size(); ++row) {
    const double change = std::abs(values[row] - values[row - season]);
    sum += std::fmax(change, 0);
    count += std::isnan(change) ? 0 : 1;
  }
  return count > 0 ? sum / count : 0;
}

}  // namespace

Scores::Scores(const Dataset& data, const std::vector<RowRange>& training, const std::vector<int64_t>& seasons)
    : data_(data),
      seasonal_errors_(data.table.series.size()),
      sums_(at::zeros({std::ssize(data.table.series), kKinds}, at::kDouble)),
      by_step_(at::zeros({}, at::kDouble)) {
  std::vector<double> deviations(data.table.series.size(), NAN);
  Strings constant;
  for (const Group& group : data.groups) {
    const RowRange rows = training[group.timeline];
    for (const int64_t i : group.targets) {
      if (data.derived.contains(i)) continue;
      if (const double deviation = data.deviation(i, rows); deviation > 0) {
        scored_.push_back(i);
        deviations[i] = deviation;
        seasonal_errors_[i] =
            mean_change(data.table.values_of(i).subspan(rows.begin, rows.size()), seasons[group.timeline]);
      } else {
        constant.push_back(data.table.series[i].name);
      }
    }
  }
  require(!scored_.empty(), data.table.source, ": no series varies in the training rows");
  if (!constant.empty()) {
    log::warning("'", constant[0], "' does not vary in the training rows, and is left out of the errors",
                 constant.size() > 1 ? concat(", as are ", with_commas(std::ssize(constant) - 1), " more") : "");
  }
  deviations_ = at::tensor(deviations);
}

void Scores::add(const Forecasts& forecasts) {
  const at::Tensor series = data_.groups[forecasts.group].target_indices();
  const int64_t horizon = forecasts.mean.size(2);
  const at::Tensor truth = data_.cells(forecasts.origins + horizon, series, horizon);
  const at::Tensor deviations = deviations_.take(series).unsqueeze(2);
  const at::Tensor above = truth - forecasts.quantiles.slice(0, 0, kDeciles);
  const at::Tensor levels = at::tensor(forecasting::decile_levels()).view({-1, 1, 1, 1});
  const at::Tensor all = at::cat({at::ones_like(truth).unsqueeze(0),
                                  at::cat({above[kMedian].unsqueeze(0), truth - forecasts.simple}).abs(),
                                  (at::cat({forecasts.mean.unsqueeze(0), forecasts.simple}) - truth).square(),
                                  forecasting::pinball_loss(above, levels).mean(0, true),
                                  ((above[kLow] >= 0) & (above[kHigh] <= 0)).unsqueeze(0)})
                             .masked_fill((truth + forecasts.mean + deviations).isnan(), 0);
  sums_.index_add_(0, series[0], all.sum({1, 3}).t());
  by_step_ = by_step_ +
             at::cat({all.slice(0, kCount, kAbsolute), all.slice(0, kAbsolute, kSquared) / deviations}).nansum({1, 2});
}

int64_t Scores::values() const { return sums_.select(1, kCount).sum().item<int64_t>(); }

std::vector<MethodScore> Scores::of(std::span<const int64_t> series) const {
  const auto sums = sums_.accessor<double, 2>();
  const auto deviations = deviations_.accessor<double, 1>();
  // Over the series that have such a unit.
  const auto mean = [&](int64_t kind, const auto& unit_of) {
    double sum = 0;
    double count = 0;
    for (const int64_t i : series) {
      if (unit_of(i) <= 0) continue;
      sum += sums[i][kind] / unit_of(i);
      count += sums[i][kCount];
    }
    return sum / count;
  };
  const auto raw = [](int64_t) { return 1.0; };
  const auto z = [&](int64_t i) { return deviations[i]; };
  std::vector<MethodScore> scores;
  for (int64_t method = 0; method < kMethods; ++method) {
    MethodScore& score = scores.emplace_back(MethodScore{method == 0 ? "model" : kBaselineNames.at(method - 1)});
    score.line.set("method", score.method)
        .set("mae", mean(kAbsolute + method, raw))
        .set("mse", mean(kSquared + method, raw))
        .set("mase", mean(kAbsolute + method, [&](int64_t i) { return seasonal_errors_[i]; }))
        .set("mae_z", mean(kAbsolute + method, z))
        .set("mse_z", mean(kSquared + method, [&](int64_t i) { return z(i) * z(i); }));
  }
  scores[0]
      .line.set("quantile_loss", mean(kPinball, raw))
      .set("quantile_loss_z", mean(kPinball, z))
      .set("coverage_80", mean(kCovered, raw));
  return scores;
}

std::vector<MethodScore> Scores::overall() const {
  std::vector<MethodScore> scores = of(scored_);
  for (int64_t method = 0; method < kMethods; ++method) {
    const at::Tensor by_step = by_step_[kAbsolute + method] / by_step_[kCount];
    scores[method].mae_z_by_step.assign(by_step.const_data_ptr<double>(),
                                        by_step.const_data_ptr<double>() + by_step.numel());
  }
  return scores;
}

std::vector<std::vector<MethodScore>> Scores::by_series() const {
  std::vector<std::vector<MethodScore>> all;
  for (const int64_t& i : scored_) {
    const auto count = sums_[i][kCount].item<int64_t>();
    if (count == 0) continue;
    for (MethodScore& score : all.emplace_back(of({&i, 1}))) {
      score.series = data_.table.series[i].name;
      score.line.set("series", score.series).set("values", count);
    }
  }
  return all;
}

}  // namespace keel::tasks::forecast
