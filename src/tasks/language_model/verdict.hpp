#pragma once

#include "tasks/language_model/t5_task.hpp"
#include "tasks/language_model/task.hpp"

namespace keel::tasks::lm {

inline constexpr const char* kVerdictFile = "verdict.json";

/// If the finished `run` tuned other weights: says what that has changed, on held-out data, and stores it for the
/// report. The model may have the weights of the best checkpoint afterwards.
void give_verdict(const LmTask& task, const Runtime& runtime, const fs::path& run, std::ostream& out);
void give_verdict(const T5Task& task, const Runtime& runtime, const fs::path& run, std::ostream& out);

/// Null if there is none, or if the run has gone on since.
Json stored_verdict(const fs::path& run);

}  // namespace keel::tasks::lm
