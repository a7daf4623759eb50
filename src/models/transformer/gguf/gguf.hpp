#pragma once

#include "data/text/bpe_spec.hpp"
#include "models/transformer/family.hpp"

// keel's models as llama.cpp stores them. Each function throws an InputError for what llama.cpp would compute
// otherwise.
namespace keel::models::gguf {

/// The keys that describe a model which hf_config() can state, with `tokens` rows in its tables.
Json model_keys(const CausalLmConfig& model, int64_t tokens);
/// With adapters merged in.
nn::LazyTensors tensors(const nn::LazyTensors& weights, const CausalLmConfig& model, int64_t tokens);

/// The first of the `stop_tokens` is the usual one. llama.cpp takes three.
Json tokenizer_keys(const text::BpeSpec& spec, const std::vector<int64_t>& stop_tokens);

}  // namespace keel::models::gguf
