// Chronos-2, Toto 1.0 and Kronos as their makers publish them: folders with config.json and model.safetensors.
#pragma once

#include "core/files.hpp"
#include "core/strings.hpp"
#include "nn/parameters.hpp"

namespace keel::forecasting {

struct PublishedModel {
  /// None if `folder` holds none of them. `tokenizer` is the folder of Kronos's tokenizer.
  static std::optional<PublishedModel> find(const fs::path& folder, const fs::path& tokenizer);

  std::string name;
  Strings settings;                                               ///< The model.* keys, as --set takes them.
  std::function<nn::LazyTensors(const nn::Parameters&)> weights;  ///< Under keel's names.
};

}  // namespace keel::forecasting
