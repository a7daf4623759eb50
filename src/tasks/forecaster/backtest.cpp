#include "tasks/forecaster/backtest.hpp"

#include <ATen/ATen.h>

#include <iomanip>

#include "core/log.hpp"
#include "tasks/forecaster/baselines.hpp"

namespace keel::tasks::forecast {
namespace {

constexpr int64_t kMethods = 1 + kBaselineNames.size();

/// The series that are scored, and the units of their errors. All come from the training rows.
struct Scales {
  at::Tensor series;
  at::Tensor deviation;       // [series, 1]
  at::Tensor seasonal_error;  // [series, 1]: MASE's unit. It is 0 or NaN for a series that has none.
};

Scales scales_of(const Dataset& data, RowRange train, int64_t season) {
  const at::Tensor deviation = data.deviations(train);
  std::vector<int64_t> usable;
  for (const int64_t i : data.scored) {
    if (deviation[i].item<double>() > 0) {
      usable.push_back(i);
    } else {
      log::warning("'", data.table.names[i], "' does not vary in the training rows, and is left out of the errors");
    }
  }
  require(!usable.empty(), data.table.source, ": no series varies in the training rows");
  const at::Tensor series = at::tensor(usable);
  const at::Tensor known = at::where(data.observed, data.values, NAN).slice(1, 0, train.end).index_select(0, series);
  return {series, deviation.index_select(0, series).unsqueeze(1),
          (known.slice(1, season) - known.slice(1, 0, -season)).abs().nanmean(1, true)};
}

/// Before its first value, a series is that value: no origin is scored until it has one.
at::Tensor baseline_inputs(const Dataset& data, const Scales& scales) {
  const at::Tensor values = data.values.index_select(0, scales.series);
  const at::Tensor first = data.observed.index_select(0, scales.series).to(at::kInt).argmax(1, true);
  return values.gather(1, at::maximum(at::arange(values.size(1)), first)) / scales.deviation;
}

/// Sums over the origins. Each ends in [series, horizon], and is in the series' own units.
struct Errors {
  /// `simple` are the baselines' forecasts, and `truth` is NaN where it is missing.
  void add(const at::Tensor& mean, const at::Tensor& deciles, const at::Tensor& simple, const at::Tensor& truth) {
    const at::Tensor counted = ~(truth.isnan() | mean.isnan());
    const auto sum = [&](const at::Tensor& x) { return at::where(counted, x, 0).sum(-3); };
    const at::Tensor levels = decile_levels().view({-1, 1, 1, 1});
    const at::Tensor above = truth - deciles;
    count = count + counted.sum(0);
    absolute = absolute + sum((at::cat({deciles[kMedian].unsqueeze(0), simple}) - truth).abs());
    squared = squared + sum((at::cat({mean.unsqueeze(0), simple}) - truth).square());
    pinball = pinball + sum(at::maximum(levels * above, (levels - 1) * above).mean(0));
    covered = covered + sum((above[kLow] >= 0) & (above[kHigh] <= 0));
  }

  /// Over the series that have such a unit.
  [[nodiscard]] double mean(const at::Tensor& sums, const at::Tensor& unit = at::ones({})) const {
    return (at::where(unit > 0, sums / unit, 0).sum() / (count * (unit > 0)).sum()).item<double>();
  }

  at::Tensor count = at::zeros({}, at::kDouble);
  at::Tensor absolute = count;  // For each method.
  at::Tensor squared = count;   // For each method.
  at::Tensor pinball = count;
  at::Tensor covered = count;
};

MethodScore score_of(int64_t method, const Errors& errors, const Scales& scales) {
  MethodScore score{method == 0 ? "model" : kBaselineNames.at(method - 1)};
  const at::Tensor absolute = errors.absolute[method];
  score.line.set("method", score.method)
      .set("mae", errors.mean(absolute))
      .set("mse", errors.mean(errors.squared[method]))
      .set("mase", errors.mean(absolute, scales.seasonal_error))
      .set("mae_z", errors.mean(absolute, scales.deviation))
      .set("mse_z", errors.mean(errors.squared[method], scales.deviation.square()));
  if (method == 0) {
    score.line.set("quantile_loss", errors.mean(errors.pinball))
        .set("quantile_loss_z", errors.mean(errors.pinball, scales.deviation))
        .set("coverage_80", errors.mean(errors.covered));
  }
  const at::Tensor by_step = (absolute / scales.deviation).sum(0) / errors.count.sum(0);
  score.mae_z_by_step.assign(by_step.const_data_ptr<double>(), by_step.const_data_ptr<double>() + by_step.numel());
  return score;
}

void judge(Backtest& result) {
  Strings losses;
  Strings winners;
  run::Metrics& own = result.scores[0].line;
  for (int64_t method = 1; method < kMethods; ++method) {
    const MethodScore& other = result.scores[method];
    for (const auto& [metric, units] : {std::pair{"mae_z", "z"}, {"mae", "raw"}}) {
      if (own.number(metric) < other.line.number(metric)) continue;
      winners.push_back(other.method);
      losses.push_back(concat(other.method, " (MAE ", std::setprecision(4), own.number(metric), " against ",
                              other.line.number(metric), " in ", units, " units)"));
      break;
    }
  }
  own.set("loses_to", join(winners, " "));
  result.model_loses = !losses.empty();
  result.verdict = result.model_loses ? concat("The model loses to ", join(losses, ", and to "), ".")
                                      : "The model has a lower MAE than all three baselines.";
}

}  // namespace

RowRange unseen_part(const fs::path& run, const ForecasterTask& task, const Dataset& data, const std::string& split,
                     int64_t horizon) {
  const series::Table& table = data.table;
  const Parts parts = Parts::of(table, task.config().data);
  const RowRange part = split == "test" ? parts.test : parts.val;
  require(part.size() >= horizon, table.source, ": the ", split, " part has ", with_commas(part.size()),
          " rows, fewer than the horizon; lower --horizon, or raise data.", split, "_size with --set");
  int64_t begin = part.begin;
  for (const series::TrainedRows& rows : trained_rows_of(run)) begin = std::max(begin, rows.end_in(table, data.scored));
  if (begin == part.begin) return part;
  const std::string seen = concat(table.source, ": the model was trained on its rows up to ",
                                  table.calendar.clock().text(table.times[begin - 1]));
  require(part.end - begin >= horizon, seen, ", which leaves ", with_commas(std::max<int64_t>(part.end - begin, 0)),
          " rows of the ", split, " part, for a horizon of ", horizon, ". Give a table with later rows");
  log::info(seen, ", so the backtest starts after them");
  return {begin, part.end};
}

Backtest walk_forward(const ForecasterTask& task, const Runtime& runtime, const Dataset& data, RowRange part,
                      const SampleOptions& sampling, const BacktestOptions& options) {
  const series::Table& table = data.table;
  const int64_t horizon = sampling.horizon;
  const Parts parts = Parts::of(table, task.config().data);
  // Ridge's penalty is chosen on rows before the first origin, too.
  const RowRange held_out = options.split == "test" ? parts.val : RowRange{parts.val.begin * 7 / 8, parts.val.begin};
  require(held_out.begin > horizon, table.source, ": ridge has ", with_commas(held_out.begin),
          " training rows, and needs more than the horizon; lower --horizon, or add rows");
  require(options.season < parts.train.size(), "--season ", options.season, " needs more than the ",
          with_commas(parts.train.size()), " training rows of ", table.source);
  int64_t season = options.season > 0 ? options.season : table.calendar.season();
  if (season >= parts.train.size()) {
    log::warning("the training rows do not fill a season of ", season, ", so seasonal naive is the last value");
    season = 1;
  }

  const Scales scales = scales_of(data, parts.train, season);
  const Baselines baselines(baseline_inputs(data, scales), season, horizon, held_out);
  const at::Tensor origins = at::arange(part.begin, part.end - horizon + 1, options.stride);
  Errors errors;
  int64_t done = 0;
  Sampler(task.model(), runtime, sampling).forecast(data, origins, [&](const Forecasts& batch) {
    const forecasting::History future = data.windows(batch.origins + horizon, scales.series.unsqueeze(0), horizon);
    errors.add(batch.mean.index_select(1, scales.series), batch.deciles.index_select(2, scales.series),
               baselines(batch.origins) * scales.deviation, at::where(future.observed, future.values, NAN));
    done += batch.origins.size(0);
    log::set_status_line(done < origins.size(0) ? concat("origin ", done, " of ", origins.size(0)) : "");
  });
  const auto values = errors.count.sum().item<int64_t>();
  require(values > 0, table.source, ": the ", options.split, " part has no values to compare forecasts with");

  Backtest result;
  for (int64_t method = 0; method < kMethods; ++method) {
    run::Metrics& line = result.scores.emplace_back(score_of(method, errors, scales)).line;
    line.set("split", options.split).set("horizon", horizon).set("origins", done).set("values", values);
    line.set("season", season);
  }
  result.protocol = concat(with_commas(done), " origins in the ", options.split, " part, from ",
                           table.calendar.clock().text(table.times[part.begin]), " to ",
                           table.calendar.clock().text(table.times[part.end - 1]), "; horizon ", horizon, ", season ",
                           season, ", ridge's lookback ", baselines.lookback(), ".");
  judge(result);
  return result;
}

}  // namespace keel::tasks::forecast
