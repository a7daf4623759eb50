#pragma once

#include <CLI/CLI.hpp>

#include "bench/command.hpp"
#include "diagnostics/commands.hpp"
#include "properties/commands.hpp"
#include "report/report.hpp"

// The flags of the commands that every task has.
namespace keel::cli {

void train_flags(CLI::App& sub, commands::TrainCommand& c);
void eval_flags(CLI::App& sub, commands::EvalCommand& c);
void generate_flags(CLI::App& sub, commands::GenerateCommand& c);
void predict_flags(CLI::App& sub, properties::PredictCommand& c);
void suggest_flags(CLI::App& sub, properties::SuggestCommand& c);
void cv_flags(CLI::App& sub, properties::CrossValidateCommand& c);
void import_flags(CLI::App& sub, commands::ImportCommand& c);
void init_flags(CLI::App& sub, commands::InitCommand& c);
void report_flags(CLI::App& sub, report::ReportCommand& c);
void replay_flags(CLI::App& sub, diagnostics::ReplayCommand& c);
void repro_flags(CLI::App& sub, diagnostics::ReproCommand& c);
void doctor_flags(CLI::App& sub, diagnostics::DoctorCommand& c);
void bench_flags(CLI::App& sub, bench::BenchCommand& c);

}  // namespace keel::cli
