#pragma once

#include "commands/task_spec.hpp"

namespace keel::tasks {

const commands::TaskSpec& forecaster_spec();

// Its parts that have files of their own.
namespace forecast {

void add_commands(cli::CommandLine& line);
bool import_model(const commands::ImportCommand& command, const RuntimeOptions& options);
/// A short backtest of the last checkpoint on the rows of `split`, and its last forecast.
Json report_data(const fs::path& run, const std::string& split, const RuntimeOptions& options);
void bench_forecasts(bench::Bench& bench);

}  // namespace forecast
}  // namespace keel::tasks
