#include "tasks/forecaster/backtest.hpp"

#include <iomanip>

#include "core/log.hpp"

namespace keel::tasks::forecast {
namespace {

void judge(Backtest& result) {
  Strings losses;
  Strings winners;
  run::Metrics& own = result.scores[0].line;
  for (const MethodScore& other : std::span(result.scores).subspan(1)) {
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

size_t longest_of(const std::vector<RowRange>& parts) {
  return std::ranges::max_element(parts, {}, &RowRange::size) - parts.begin();
}

}  // namespace

std::vector<RowRange> unseen_parts(const LoadedModel& model, const Dataset& data, const std::string& split,
                                   int64_t horizon) {
  const series::Table& table = data.table;
  std::vector<RowRange> walk;
  for (const Parts& parts : Parts::of(table, model.task().config().data))
    walk.push_back(split == "test" ? parts.test : parts.val);
  const size_t longest = longest_of(walk);
  require(walk[longest].size() >= horizon, table.source, ": the ", split, " part has ",
          with_commas(walk[longest].size()), " rows, fewer than the horizon; lower --horizon, or raise data.", split,
          "_size with --set");
  const std::vector<int64_t> learned = model.ends_of_training(table);
  std::string seen;
  for (size_t i = 0; i < walk.size(); ++i) {
    if (learned[i] <= walk[i].begin || walk[i].size() == 0) continue;
    walk[i].begin = std::min(learned[i], walk[i].end);
    if (seen.empty() || i == longest)
      seen =
          concat(table.source, ": the model was trained on its rows up to ", table.timelines[i].text(learned[i] - 1));
  }
  const int64_t left = walk[longest_of(walk)].size();
  require(left >= horizon, seen, ", which leaves ", with_commas(left), " rows of the ", split,
          " part, for a horizon of ", horizon, ". Give a table with later rows");
  if (!seen.empty()) log::info(seen, ", so the backtest starts after them");
  return walk;
}

Backtest walk_forward(const LoadedModel& model, const Dataset& data, const std::vector<RowRange>& walk,
                      const SampleOptions& sampling, const BacktestOptions& options,
                      const std::function<void(const Forecasts&)>& see) {
  const series::Table& table = data.table;
  const int64_t horizon = sampling.horizon;
  const size_t longest = longest_of(walk);
  const series::Timeline& timeline = table.timelines[longest];
  FittedRows fitted;
  std::vector<RowRange> training;
  for (const Parts& parts : Parts::of(table, model.task().config().data)) {
    // Ridge's penalty is chosen on rows before the first origin, too.
    fitted.held_out.push_back(options.split == "test"
                                  ? parts.val
                                  : RowRange{parts.train.begin + parts.train.size() * 7 / 8, parts.train.end});
    training.push_back(parts.train);
  }
  const int64_t of_ridge = fitted.held_out[longest].begin - timeline.first;
  require(of_ridge > horizon, table.source, ": ridge has ", with_commas(of_ridge),
          " training rows, and needs more than the horizon; lower --horizon, or add rows");
  require(options.season < of_ridge, "--season ", options.season, " needs more than the ", with_commas(of_ridge),
          " training rows of ", table.source);
  if (options.season == 0 && timeline.calendar.season() >= of_ridge)
    log::warning("the training rows do not fill a season of ", timeline.calendar.season(),
                 ", so seasonal naive is the last value");

  std::vector<Origin> origins;
  int64_t too_short = 0;
  for (int64_t index = 0; index < std::ssize(data.groups); ++index) {
    const Group& group = data.groups[index];
    const RowRange part = walk[group.timeline];
    too_short += part.size() < horizon ? std::ssize(group.targets) : 0;
    for (int64_t row = part.begin; row + horizon <= part.end; row += options.stride) {
      if (row > group.first) origins.push_back({index, row});
    }
  }
  if (too_short > 0)
    log::warning(with_commas(too_short), " series have fewer rows in the ", options.split,
                 " part than the horizon, and are left out");

  const Forecaster forecaster(model, data, sampling, fitted, options.season, true);
  Scores scores(data, training, forecaster.seasons());
  std::vector<Blend> blends;
  if (model.blends(sampling)) {
    std::vector<RowRange> recorded = walk;
    for (size_t i = 0; i < walk.size(); ++i) recorded[i].begin -= fitted.held_out[i].size();
    blends = forecaster.blends(recorded, walk);
  }
  forecaster.forecast(origins, blends, [&](const Forecasts& found) {
    scores.add(found);
    see(found);
  });
  require(scores.values() > 0, table.source, ": the ", options.split, " part has no values to compare forecasts with");

  Backtest result{scores.overall(), scores.by_series()};
  const RowRange part = walk[longest];
  const int64_t count = (part.size() - horizon) / options.stride + 1;
  const int64_t season = forecaster.seasons()[longest];
  for (MethodScore& score : result.scores)
    score.line.set("split", options.split)
        .set("horizon", horizon)
        .set("origins", count)
        .set("values", scores.values())
        .set("season", season);
  result.protocol =
      concat(with_commas(count), " origins in the ", options.split, " part",
             walk.size() > 1 ? " of the longest series" : "", ", from ", timeline.text(part.begin), " to ",
             timeline.text(part.end - 1), "; horizon ", horizon, ", season ", season, ", ridge's lookback ",
             forecaster.baselines().lookback(), ".", blends.empty() ? "" : " " + describe(blends));
  judge(result);
  return result;
}

}  // namespace keel::tasks::forecast
