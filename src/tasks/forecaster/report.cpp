#include <ATen/ATen.h>

#include "commands/job.hpp"
#include "core/log.hpp"
#include "tasks/forecaster/backtest.hpp"
#include "tasks/forecaster/spec.hpp"

namespace keel::tasks::forecast {
namespace {

constexpr int64_t kReportedOrigins = 64;
constexpr size_t kDrawnSeries = 8;

/// NaN becomes null.
Json numbers(const at::Tensor& row) {
  const at::Tensor dense = row.contiguous();
  return std::vector(dense.const_data_ptr<double>(), dense.const_data_ptr<double>() + dense.numel());
}

/// The last forecast of the part, with the rows before it and what really came.
Json last_forecast(const ForecasterTask& task, const Runtime& runtime, const Dataset& data, int64_t end,
                   const SampleOptions& sampling) {
  const int64_t origin = end - sampling.horizon;
  const int64_t first = std::max<int64_t>(origin - 3 * sampling.horizon, 0);
  const Forecasts result = Sampler(task.model(), runtime, sampling).forecast(data, origin);
  const at::Tensor known = at::where(data.observed, data.values, NAN).slice(1, first, end);
  Json json{{"times", Json::array()}, {"origin", origin - first}, {"series", Json::array()}};
  for (int64_t row = first; row < end; ++row)
    json["times"].push_back(data.table.calendar.clock().text(data.table.times[row]));
  for (const int64_t i : std::span(data.scored).first(std::min(data.scored.size(), kDrawnSeries))) {
    const at::Tensor deciles = result.deciles.select(1, 0).select(1, i);
    json["series"].push_back({{"name", data.table.names[i]},
                              {"values", numbers(known[i])},
                              {"low", numbers(deciles[kLow])},
                              {"median", numbers(deciles[kMedian])},
                              {"high", numbers(deciles[kHigh])}});
  }
  return json;
}

Json forecast_figures(const fs::path& run, const std::string& split, const RuntimeOptions& options) {
  const commands::TrainedModel trained(for_forecasting({run}), options);
  const auto& task = trained.task_as<ForecasterTask>(forecaster_spec());
  const Dataset data = Dataset::read(task.config());
  const Parts parts = Parts::of(data.table, task.config().data);
  require((split == "test" ? parts.test : parts.val).size() > 0, "the data has no ", split, " part");
  const RowRange part = unseen_part(run, task, data, split, 1);
  const int64_t patch = task.config().toto ? task.config().toto->patch : 12;
  const int64_t wanted = std::clamp(data.table.calendar.season(), patch, 4 * patch);
  const SampleOptions sampling{.horizon = std::min(wanted, (part.size() + 1) / 2)};
  const Backtest result = walk_forward(task, trained.job.runtime, data, part, sampling,
                                       {.split = split, .stride = part.size() / kReportedOrigins | 1});
  Json json{{"step", trained.step},
            {"synthetic", task.config().data.path.empty()},
            {"protocol", result.protocol},
            {"verdict", result.verdict},
            {"last", last_forecast(task, trained.job.runtime, data, part.end, sampling)}};
  for (const MethodScore& score : result.scores) {
    json["scores"].push_back(Json::parse(score.line.json()));
    json["scores"].back()["by_step"] = score.mae_z_by_step;
  }
  return json;
}

}  // namespace

Json report_data(const fs::path& run, const std::string& split, const RuntimeOptions& options) {
  try {
    return {{"forecasts", forecast_figures(run, split, options)}};
  } catch (const InputError& error) {
    log::warning("the report has no forecasts for ", run.string(), ": ", error.what());
    return {{"forecasts", {{"problem", error.what()}}}};
  }
}

}  // namespace keel::tasks::forecast
