#pragma once

#include "commands/task_spec.hpp"

namespace keel::tasks {

const commands::TaskSpec& forecaster_spec();

// Its parts that have files of their own.
namespace forecast {

void add_commands(cli::CommandLine& line);
bool import_model(const commands::ImportCommand& command, const RuntimeOptions& options);
/// Of Kronos: the `given` folder or name, or else the one that goes with a `model` of its makers' on the hub.
fs::path tokenizer_folder(const std::string& model, const std::string& given);
/// Trains the best checkpoint on for a few steps on all rows, and stores the weights.
void write_final_weights(const fs::path& run, const RuntimeOptions& options);
/// A short backtest of the best checkpoint on the rows of `split`, and its last forecast.
Json report_data(const fs::path& run, const std::string& split, const RuntimeOptions& options);
void bench_forecasts(bench::Bench& bench);

}  // namespace forecast
}  // namespace keel::tasks
