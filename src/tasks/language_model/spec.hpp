#pragma once

#include "commands/task_spec.hpp"

namespace keel::tasks {

const commands::TaskSpec& language_model_spec();

// Its parts that have files of their own.
namespace lm {

inline constexpr const char* kLongContextFile = "long_context.json";

Json long_context_results(const fs::path& run);
void add_commands(cli::CommandLine& line);
std::vector<commands::KnownCrash> known_crashes();
void bench_steps(bench::Bench& bench);
void bench_decoding(bench::Bench& bench);
void bench_imported_decoding(bench::Bench& bench);
/// The settings of a default conversion to NSA.
inline Strings selected_branch_alone() { return {"model.nsa.branches=selected", "model.nsa.selected=24"}; }

void bench_conversion(bench::Bench& bench);
void bench_finetune(bench::Bench& bench);
void bench_generation(bench::Bench& bench);
void bench_checkpoint(bench::Bench& bench);

bool import_model(const commands::ImportCommand& command, const RuntimeOptions& options);

}  // namespace lm
}  // namespace keel::tasks
