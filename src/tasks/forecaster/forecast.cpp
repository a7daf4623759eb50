#include <ATen/ATen.h>

#include <cmath>
#include <iostream>

#include "core/log.hpp"
#include "core/terminal.hpp"
#include "core/version.hpp"
#include "report/page.hpp"
#include "tasks/forecaster/forecaster.hpp"
#include "tasks/forecaster/picture.hpp"
#include "tasks/forecaster/rows_csv.hpp"

namespace keel::tasks::forecast {
namespace {

constexpr size_t kMostDrawnRows = 500'000;
constexpr int64_t kFewestValues = 3;
constexpr int64_t kEnoughUnseenRows = 32;
constexpr int kMostWarnings = 10;

void require_known_values(const series::Table& table, int64_t horizon) {
  for (int64_t i = 0; i < std::ssize(table.series); ++i) {
    if (table.series[i].role != series::Role::known) continue;
    const std::span<const double> ahead = table.values_of(i).subspan(table.rows);
    const int64_t given =
        std::find_if(ahead.rbegin(), ahead.rend(), [](double value) { return !std::isnan(value); }).base() -
        ahead.begin();
    if (given >= horizon) continue;
    const series::Timeline& timeline = table.timeline_of(i);
    throw InputError(
        table.source, ": '", table.series[i].name, "' is known for ", given, " rows after ",
        timeline.text(table.rows - 1), ", and the horizon is ", horizon,
        ". Add rows whose targets are empty, or give them with --future; lower --horizon; or read it with --past");
  }
}

/// From the last rows that the weights have not learned, but at most from the last three tenths. If they have learned
/// nearly all of those, only the baselines can be judged.
std::vector<Blend> blends_for(const LoadedModel& model, const Dataset& data, const SampleOptions& sampling) {
  const series::Table& table = data.table;
  std::vector<int64_t> begins = model.ends_of_training(table);
  std::vector<RowRange> rows;
  std::set<int64_t> learned;
  for (int64_t i = 0; i < std::ssize(begins); ++i) {
    const int64_t most = (table.rows - table.timelines[i].first) * 3 / 10;
    const int64_t unseen = std::min(table.rows - begins[i], most);
    if (unseen < std::min(most / 4, kEnoughUnseenRows)) learned.insert(i);
    begins[i] = table.rows - (learned.contains(i) ? most : unseen);
    rows.push_back({begins[i], table.rows});
  }
  if (!learned.empty())
    log::info("the network has learned the last rows of ", table.source,
              ", so its errors there say nothing, and those series get the baselines alone. "
              "Add newer rows, or take the bare network with --set forecast.calibrate=false");
  std::vector<Blend> blends = Forecaster(model, data, sampling, FittedRows::before(table, begins), 0, true)
                                  .blends(rows, std::vector(rows.size(), RowRange{table.rows, table.rows}), learned);
  log::info(describe(blends));
  return blends;
}

/// Returns how many there are.
int warn_of_thin_series(const Dataset& data, const Forecasts& found, int earlier) {
  const Group& group = data.groups[found.group];
  int count = 0;
  for (int64_t target = 0; target < std::ssize(group.targets); ++target) {
    const int64_t values = std::ranges::count_if(data.table.values_of(group.targets[target]),
                                                 [](double value) { return !std::isnan(value); });
    const bool is_blind = found.mean[0][target][0].isnan().item<bool>();
    if ((!is_blind && values >= kFewestValues) || earlier + count++ >= kMostWarnings) continue;
    log::warning(
        "'", data.table.series[group.targets[target]].name,
        is_blind ? "' has no value in the rows that the model reads, so no forecast"
                 : concat("' has only ", values, values == 1 ? " value" : " values", ", so its interval means little"));
  }
  return count;
}

void write_plot(const fs::path& file, const Dataset& data, const std::string& model,
                const std::vector<Json>& pictures) {
  if (std::ssize(pictures) < data.target_count)
    log::info(file.string(), " has the first ", with_commas(std::ssize(pictures)),
              " series; choose others with --targets");
  const Json forecast{
      {"table", data.table.source}, {"model", model}, {"count", data.target_count}, {"series", pictures}};
  if (file.has_parent_path()) make_folders(file.parent_path());
  write_file(file, report::page(json_text({{"keel", version()}, {"runs", Json::array()}, {"forecast", forecast}}, -1)));
}

}  // namespace

int execute(const ForecastCommand& command, const RuntimeOptions& options) {
  if (!command.plot.empty()) report::require_replaceable(command.plot, "--plot");
  const LoadedModel model(command.request, options);
  const Dataset data = Dataset::read(model.task().config(), command.request.table, command.future);
  const series::Table& table = data.table;
  SampleOptions sampling = command.request.sampling;
  if (sampling.horizon == 0) sampling.horizon = std::min(table.ahead, kLongestHorizon);
  require(sampling.horizon > 0, "--horizon is required, unless the table has future rows");
  require_known_values(table, sampling.horizon);
  for (const series::Timeline& timeline : table.timelines)
    std::ignore = timeline.between(table.rows, table.rows + sampling.horizon);
  const int64_t rows = model.task().model().history_rows(table.rows, sampling.horizon);
  if (rows < table.rows) log::info("the model reads the last ", with_commas(rows), " rows");

  const std::vector<Blend> blends = model.blends(sampling) ? blends_for(model, data, sampling) : std::vector<Blend>();
  model.take_final_weights();
  std::vector<Origin> origins;
  origins.reserve(data.groups.size());
  for (int64_t group = 0; group < std::ssize(data.groups); ++group) origins.push_back({group, table.rows});
  const FittedRows all = FittedRows::before(table, std::vector(table.timelines.size(), table.rows));
  const int64_t drawn = std::clamp<int64_t>(4 * sampling.horizon, 100, 2000);
  std::vector<Json> pictures;
  int thin = 0;
  const TerminalEscaper escaper(std::cout);
  Forecaster(model, data, sampling, all, 0, !blends.empty()).forecast(origins, blends, [&](const Forecasts& found) {
    thin += warn_of_thin_series(data, found, thin);
    if (found.group == 0) std::cout << csv_header(sampling.levels, false);
    std::cout << csv_rows(data, found, false) << std::flush;
    if (!command.plot.empty() && pictures.size() * (drawn + sampling.horizon) < kMostDrawnRows)
      std::ranges::move(pictures_of(data, found, sampling.levels, drawn), std::back_inserter(pictures));
  });
  if (thin > kMostWarnings) log::warning(with_commas(thin - kMostWarnings), " more series have too few values");
  if (!command.plot.empty()) write_plot(command.plot, data, command.request.model.run, pictures);
  return 0;
}

}  // namespace keel::tasks::forecast
