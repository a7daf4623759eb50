#pragma once

#include "models/transformer/family.hpp"

// keel's models as `transformers` and PEFT store them. `weights` holds LoRA's base and its adapters, if there are any.
namespace keel::models {

/// The config.json of a model without NSA and with `table_rows`. Throws an InputError if the family has no counterpart
/// of it.
Json hf_config(const CausalLmConfig& model, int64_t table_rows);

/// The weights under the family's names, with adapters merged in, and with the first `table_rows` of each table.
nn::LazyTensors hf_tensors(const nn::LazyTensors& weights, const CausalLmConfig& model, int64_t table_rows);

/// The base, with the adapters merged in and the rows of lora.tokens written into their tables.
nn::LazyTensors merged(const nn::LazyTensors& weights, const CausalLmConfig& model);

struct PeftAdapter {
  Json config;
  nn::LazyTensors tensors;
};

/// The model that an adapter is loaded on.
struct PeftBase {
  std::string folder;
  std::string model_type;
};

PeftAdapter peft_adapter(const nn::LazyTensors& weights, const CausalLmConfig& model, const PeftBase& base);

}  // namespace keel::models
