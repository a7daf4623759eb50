#include "tasks/forecaster/picture.hpp"

#include <ATen/ATen.h>

namespace keel::tasks::forecast {
namespace {

/// NaN becomes null.
Json numbers(const at::Tensor& row) {
  const at::Tensor dense = row.contiguous();
  return std::vector(dense.const_data_ptr<double>(), dense.const_data_ptr<double>() + dense.numel());
}

}  // namespace

std::vector<Json> pictures_of(const Dataset& data, const Forecasts& forecasts, const std::vector<double>& levels,
                              int64_t before) {
  const Group& group = data.groups[forecasts.group];
  const series::Timeline& timeline = data.table.timelines[group.timeline];
  const auto origin = forecasts.origins[-1].item<int64_t>();
  const int64_t first = std::max(origin - before, group.first);
  const int64_t end = origin + forecasts.mean.size(2);
  Strings times;
  for (const series::Time time : timeline.between(first, end)) times.push_back(timeline.calendar.clock().text(time));
  const at::Tensor values = data.cells(at::tensor({end}, at::kLong), group.target_indices(), end - first)[0];
  const auto [lowest, highest] = std::ranges::minmax_element(levels);

  std::vector<Json> pictures;
  for (int64_t target = 0; target < std::ssize(group.targets); ++target) {
    const at::Tensor quantiles = forecasts.quantiles.select(1, -1).select(1, target);
    const auto band = [&](const std::string& label, int64_t low, int64_t high) {
      return Json{{"label", label}, {"low", numbers(quantiles[low])}, {"high", numbers(quantiles[high])}};
    };
    Json bands = Json::array({band("80% interval", kLow, kHigh)});
    if (levels.size() > 1 && (*lowest != 0.1 || *highest != 0.9))
      bands.push_back(band(concat("q", *lowest, " to q", *highest), kDeciles + (lowest - levels.begin()),
                           kDeciles + (highest - levels.begin())));
    pictures.push_back({{"name", data.table.series[group.targets[target]].name},
                        {"values", numbers(values[target])},
                        {"times", times},
                        {"origin", origin - first},
                        {"median", numbers(quantiles[kMedian])},
                        {"bands", bands}});
  }
  return pictures;
}

}  // namespace keel::tasks::forecast
