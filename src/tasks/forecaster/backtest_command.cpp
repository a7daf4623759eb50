#include <iomanip>
#include <iostream>

#include "commands/baseline.hpp"
#include "commands/job.hpp"
#include "core/log.hpp"
#include "tasks/forecaster/backtest.hpp"
#include "tasks/forecaster/spec.hpp"

namespace keel::tasks::forecast {
namespace {

void print_table(const Backtest& result) {
  const auto cell = [](const auto& value) { return concat(std::setw(13), std::setprecision(5), value); };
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
  const commands::TrainedModel trained(for_forecasting(command.forecast.model), options);
  const auto& task = trained.task_as<ForecasterTask>(forecaster_spec());
  const Runtime& runtime = trained.job.runtime;
  const Dataset data = Dataset::read(task.config(), command.forecast.table);
  const SampleOptions& sampling = command.forecast.sampling;
  const RowRange part = unseen_part(trained.run.path(), task, data, command.walk.split, sampling.horizon);
  const Backtest result = walk_forward(task, runtime, data, part, sampling, command.walk);
  if (command.json) {
    log::info(result.protocol);
    for (const MethodScore& score : result.scores) std::cout << score.line.json() << "\n";
    log::write(result.model_loses ? log::Level::warning : log::Level::info, result.verdict);
  } else {
    print_table(result);
  }
  std::cout << std::flush;

  Json metrics = Json::parse(result.scores[0].line.json());
  metrics["loss"] = metrics["quantile_loss"];
  check.finish(
      {"forecaster's backtest", data.table.fingerprint(), concat(commands::version_text(), "; ", runtime.describe()),
       metrics},
      {.counts = {"horizon", "origins", "values"}, .compared = {{"mae", 1}, {"mae_z", 1}, {"quantile_loss", 1}}});
  return 0;
}

}  // namespace keel::tasks::forecast
