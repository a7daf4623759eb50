#pragma once

#include <c10/core/ScalarType.h>

#include "core/json.hpp"

namespace keel::tasks::lm {

inline constexpr const char* kSourceFile = "source.json";

/// What an import, and each run that is tuned from it, knows of the Hugging Face model that it came from.
struct Source {
  /// Nothing for a run that has none. Throws an InputError if the file is damaged.
  static std::optional<Source> of_run(const fs::path& run);
  [[nodiscard]] std::string text() const;

  /// The model in its folder, on which PEFT can load adapters.
  struct Original {
    std::string folder;
    std::string model_type;
    Json config;           ///< As hf_config() states it.
    std::string checksum;  ///< Of its weights, as the import stored them.
  };

  std::string precision;  ///< Of its weights: fp32, bf16 or fp16.
  Json generation;        ///< As read_generation_config() gives it.
  std::optional<Original> original;
};

/// Gives the new run in `folder` that of its `origin`, if it has one.
void inherit_source(const fs::path& origin, const fs::path& folder);

/// Source::precision of weights of this type.
std::string precision_name(c10::ScalarType type);

}  // namespace keel::tasks::lm
