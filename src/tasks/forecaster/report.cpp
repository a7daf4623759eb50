#include "core/log.hpp"
#include "tasks/forecaster/backtest.hpp"
#include "tasks/forecaster/picture.hpp"
#include "tasks/forecaster/spec.hpp"

namespace keel::tasks::forecast {
namespace {

constexpr int64_t kReportedOrigins = 64;
constexpr size_t kDrawnSeries = 8;

Json forecast_figures(const fs::path& run, const std::string& split, const RuntimeOptions& options) {
  const LoadedModel model({{run}}, options);
  const ForecasterConfig& config = model.task().config();
  const Dataset data = Dataset::read(config);
  require(split != "test" || config.data.test_size > 0, "the data has no test part");
  const std::vector<RowRange> walk = unseen_parts(model, data, split, 1);
  const int64_t rows = std::ranges::max(walk, {}, &RowRange::size).size();
  const int64_t patch = config.toto ? config.toto->patch : 12;
  const int64_t wanted = std::clamp(data.table.timelines[0].calendar.season(), patch, 4 * patch);
  const SampleOptions sampling{.horizon = std::min(wanted, (rows + 1) / 2)};
  const int64_t origins = std::clamp<int64_t>(16 * kReportedOrigins / data.target_count, 1, kReportedOrigins);
  std::map<int64_t, Forecasts> last;  // Of the first groups.
  const Backtest result = walk_forward(model, data, walk, sampling, {.split = split, .stride = rows / origins | 1},
                                       [&](const Forecasts& found) {
                                         if (last.size() < kDrawnSeries || last.contains(found.group))
                                           last[found.group] = found;
                                       });
  std::vector<Json> pictures;
  for (const auto& [group, found] : last)
    std::ranges::move(pictures_of(data, found, sampling.levels, 3 * sampling.horizon), std::back_inserter(pictures));
  pictures.resize(std::min(pictures.size(), kDrawnSeries));
  Json json{{"step", model.step()},
            {"synthetic", config.data.path.empty()},
            {"protocol", result.protocol},
            {"verdict", result.verdict},
            {"last", pictures}};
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
