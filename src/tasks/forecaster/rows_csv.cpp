#include "tasks/forecaster/rows_csv.hpp"

#include <ATen/ATen.h>

#include <charconv>
#include <cmath>

#include "tasks/forecaster/baselines.hpp"

namespace keel::tasks::forecast {
namespace {

void add_cell(std::string& text, double value) {
  std::array<char, 32> digits{};
  text += ',';
  if (!std::isnan(value))
    text.append(digits.data(),
                std::to_chars(digits.begin(), digits.end(), value + 0.0, std::chars_format::general, 10).ptr);
}

}  // namespace

std::string csv_header(const std::vector<double>& levels, bool is_backtest) {
  Strings names =
      is_backtest ? Strings{"origin", "step", "time", "series", "actual", "mean"} : Strings{"time", "series", "mean"};
  for (const double level : levels) names.push_back(concat("q", level));
  if (is_backtest) names.insert(names.end(), kBaselineNames.begin(), kBaselineNames.end());
  return join(names, ",") + "\n";
}

std::string csv_rows(const Dataset& data, const Forecasts& forecasts, bool is_backtest) {
  const Group& group = data.groups[forecasts.group];
  const series::Timeline& timeline = data.table.timelines[group.timeline];
  const int64_t horizon = forecasts.mean.size(2);
  at::Tensor columns = at::cat({forecasts.mean.unsqueeze(0), forecasts.quantiles.slice(0, kDeciles)});
  if (is_backtest)
    columns = at::cat({data.cells(forecasts.origins + horizon, group.target_indices(), horizon).unsqueeze(0), columns,
                       forecasts.simple});
  const auto cell = columns.accessor<double, 4>();
  std::string text;
  for (int64_t i = 0; i < forecasts.origins.size(0); ++i) {
    const auto origin = forecasts.origins[i].item<int64_t>();
    const std::vector<series::Time> times = timeline.between(origin, origin + horizon);
    for (int64_t step = 0; step < horizon; ++step) {
      const std::string start = (is_backtest ? concat(timeline.text(origin - 1), ",", step + 1, ",") : "") +
                                timeline.calendar.clock().text(times[step]);
      for (int64_t target = 0; target < std::ssize(group.targets); ++target) {
        text += start + "," + table::csv_field(data.table.series[group.targets[target]].name);
        for (int64_t k = 0; k < columns.size(0); ++k) add_cell(text, cell[k][i][target][step]);
        text += '\n';
      }
    }
  }
  return text;
}

}  // namespace keel::tasks::forecast
