#include <ATen/ATen.h>

#include <iomanip>
#include <iostream>

#include "commands/job.hpp"
#include "core/log.hpp"
#include "core/terminal.hpp"
#include "tasks/forecaster/sampler.hpp"
#include "tasks/forecaster/spec.hpp"
#include "tasks/forecaster/task.hpp"

namespace keel::tasks::forecast {

int execute(const ForecastCommand& command, const RuntimeOptions& options) {
  const commands::TrainedModel trained(for_forecasting(command.model), options);
  const auto& task = trained.task_as<ForecasterTask>(forecaster_spec());
  const Dataset data = Dataset::read(task.config(), command.table);
  const series::Table& table = data.table;
  const int64_t horizon = command.sampling.horizon;
  const int64_t rows = task.model().history_rows(table.rows(), horizon);
  if (rows < table.rows()) log::info("the model reads the last ", with_commas(rows), " rows");
  const Forecasts result = Sampler(task.model(), trained.job.runtime, command.sampling).forecast(data, table.rows());

  const at::Tensor columns =
      at::stack({result.mean, result.deciles[kLow], result.deciles[kMedian], result.deciles[kHigh]}, 3)[0];
  const auto cell = columns.accessor<double, 3>();
  for (const int64_t i : data.shown) {
    if (std::isnan(cell[i][0][0]))
      log::warning("'", table.names[i], "' has no value in the last ", with_commas(rows), " rows, so no forecast");
  }
  const std::vector<series::Time> times = table.times_around(table.rows(), table.rows(), horizon);
  const TerminalEscaper escaper(std::cout);
  std::cout << "time,series,mean,q0.1,q0.5,q0.9\n";
  for (int64_t step = 0; step < horizon; ++step) {
    const std::string time = table.calendar.clock().text(times[step]);
    for (const int64_t i : data.shown) {
      std::string line = concat(time, ",", table::csv_field(table.names[i]));
      for (int64_t k = 0; k < columns.size(2); ++k)
        line += std::isnan(cell[i][step][k]) ? "," : concat(",", std::setprecision(10), cell[i][step][k]);
      std::cout << line + "\n";
    }
  }
  return 0;
}

}  // namespace keel::tasks::forecast
