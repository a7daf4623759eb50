// T5 and flan-t5 as `transformers` stores them.
#pragma once

#include "models/import/hf_json.hpp"
#include "models/t5/t5.hpp"
#include "models/transformer/hf_export.hpp"

namespace keel::models {

/// The model.* keys of a config.json, as --set takes them.
Strings t5_settings(const HfJson& json);
Json hf_config(const T5Config& model);

HfForm hf_form(const T5Config& model);
StoredWeights open_t5_weights(const fs::path& folder);
/// Under keel's names.
nn::LazyTensors t5_weights(StoredWeights stored, const T5Config& model, const nn::Parameters& parameters);

}  // namespace keel::models
