#include <iomanip>
#include <iostream>

#include "commands/baseline.hpp"
#include "core/log.hpp"
#include "core/terminal.hpp"
#include "tasks/forecaster/backtest.hpp"
#include "tasks/forecaster/rows_csv.hpp"

namespace keel::tasks::forecast {
namespace {

/// More are listed only on request.
constexpr size_t kListedSeries = 20;

template <typename Value>
std::string cell(const Value& value) {
  return concat(std::setw(15), std::setprecision(5), value);
}

void print_series(const Backtest& result, bool all) {
  if (!all && result.by_series.size() == 1) return;
  if (!all && result.by_series.size() > kListedSeries) {
    std::cout << "--by-series lists each of the " << with_commas(std::ssize(result.by_series)) << " series.\n";
    return;
  }
  std::cout << "\nMAE by series:\n";
  for (const MethodScore& score : result.scores) std::cout << cell(score.method);
  std::cout << cell("80% covers") << "\n";
  for (const std::vector<MethodScore>& scores : result.by_series) {
    for (const MethodScore& score : scores) std::cout << cell(score.line.number("mae"));
    std::cout << cell(fixed(100 * scores[0].line.number("coverage_80"), 1) + "%") << "  " << scores[0].series << "\n";
  }
}

void print_table(const Backtest& result) {
  std::cout << result.protocol << "\n\n" << std::string(14, ' ');
  for (const char* title : {"MAE", "MSE", "MASE", "MAE (z)", "MSE (z)"}) std::cout << cell(title);
  for (const MethodScore& score : result.scores) {
    std::cout << concat("\n", std::left, std::setw(14), score.method);
    for (const char* name : {"mae", "mse", "mase", "mae_z", "mse_z"})
      std::cout << (std::isnan(score.line.number(name)) ? cell("n/a") : cell(score.line.number(name)));
  }
  const run::Metrics& own = result.scores[0].line;
  std::cout << concat("\n\nThe 80% interval covers ", fixed(100 * own.number("coverage_80"), 1),
                      "% of the values. The quantile loss is ", std::setprecision(4), own.number("quantile_loss"),
                      ", or ", own.number("quantile_loss_z"), " in z units.\n", result.verdict, "\n");
}

}  // namespace

int execute(const BacktestCommand& command, const RuntimeOptions& options) {
  const commands::BaselineCheck check(command.baseline, command.save_baseline, command.tolerance);
  if (!command.rows.empty()) require_replaceable(command.rows, "origin,step,time,series,", "backtest", "--rows");
  const LoadedModel model(command.request, options);
  const Dataset data = Dataset::read(model.task().config(), command.request.table);
  const SampleOptions& sampling = command.request.sampling;
  const std::vector<RowRange> walk = unseen_parts(model, data, command.walk.split, sampling.horizon);
  std::optional<StagedPath> staged;
  std::optional<OutputFile> rows;
  if (!command.rows.empty())
    rows.emplace(staged.emplace(command.rows).path(), OutputFile::Mode::replace)
        .write(csv_header(sampling.levels, true));
  const Backtest result = walk_forward(model, data, walk, sampling, command.walk, [&](const Forecasts& found) {
    if (rows) rows->write(csv_rows(data, found, true));
  });
  if (staged) staged->commit();

  const TerminalEscaper escaper(std::cout);
  if (command.json) {
    log::info(result.protocol);
    for (const MethodScore& score : result.scores) std::cout << score.line.json() << "\n";
    for (const std::vector<MethodScore>& scores :
         std::span(result.by_series).first(command.by_series ? result.by_series.size() : 0)) {
      for (const MethodScore& score : scores) std::cout << score.line.json() << "\n";
    }
    log::write(result.model_loses ? log::Level::warning : log::Level::info, result.verdict);
  } else {
    print_table(result);
    print_series(result, command.by_series);
  }
  std::cout << std::flush;

  Json metrics = Json::parse(result.scores[0].line.json());
  metrics["loss"] = metrics["quantile_loss"];
  check.finish(
      {"forecaster's backtest", data.table.fingerprint(),
       concat(commands::version_text(), "; ", model.job().runtime.describe()), metrics},
      {.counts = {"horizon", "origins", "values"}, .compared = {{"mae", 1}, {"mae_z", 1}, {"quantile_loss", 1}}});
  return 0;
}

}  // namespace keel::tasks::forecast
