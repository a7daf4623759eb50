#pragma once

#include "tasks/language_model/pending_output.hpp"
#include "tasks/language_model/task.hpp"

namespace keel::tasks::lm {

inline constexpr const char* kGgufFile = "model.gguf";
inline constexpr const char* kModelfile = "Modelfile";

/// Writes the model of `run` for llama.cpp and Ollama into `folder`. `kind` is f16 or q8_0.
void write_gguf(const LmTask& task, const fs::path& run, const nn::LazyTensors& weights, const std::string& kind,
                const fs::path& folder, const PendingOutput& pending);

/// Whether `folder` has a Modelfile as write_gguf() left it, which no user has edited.
bool has_own_modelfile(const fs::path& folder);

}  // namespace keel::tasks::lm
