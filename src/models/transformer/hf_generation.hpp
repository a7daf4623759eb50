#pragma once

#include "models/import/hf_json.hpp"
#include "ops/sampling.hpp"

// How a Hugging Face model says that it is to be sampled.
namespace keel::models {

/// The settings of a generation_config.json, less the special ids. If the model has no such file, `file` is its
/// config.json, where earlier versions of `transformers` kept them. Throws an InputError for a bad value.
Json read_generation_config(const HfJson& file, bool is_own_file);

/// What `transformers` does with those settings. `samples` stands for do_sample=True in its call.
ops::SamplingOptions default_sampling(const Json& generation, bool samples);

/// The keys among those settings that change the text in `transformers`, and that keel does not apply.
Strings unapplied_generation_keys(const Json& generation);

}  // namespace keel::models
