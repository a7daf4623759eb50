#pragma once

#include "models/transformer/family.hpp"

// keel's models as `transformers` and PEFT store them. `weights` holds LoRA's base and its adapters, if there are any.
namespace keel::models {

/// What it takes to name and to merge a model's weights.
struct HfForm {
  std::vector<Stacked> layout;
  nn::LoraConfig lora;
  ops::HeadShape heads;
};

/// With the first `table_rows` of each table.
HfForm hf_form(const CausalLmConfig& model, int64_t table_rows);

/// The config.json of a model without NSA and with `table_rows`. Throws an InputError if the family has no counterpart
/// of it.
Json hf_config(const CausalLmConfig& model, int64_t table_rows);

/// The weights under the family's names, with adapters merged in.
nn::LazyTensors hf_tensors(const nn::LazyTensors& weights, const HfForm& form);

/// The base, with the adapters merged in and the rows of lora.tokens written into their tables.
nn::LazyTensors merged(const nn::LazyTensors& weights, const HfForm& form);

struct PeftAdapter {
  Json config;
  nn::LazyTensors tensors;
};

/// The model that an adapter is loaded on.
struct PeftBase {
  std::string folder;
  std::string text_module;  ///< Where a multimodal model has its language model.
  std::string task_type = "CAUSAL_LM";
};

/// The PeftBase::text_module of one of the family's architectures.
std::string text_module_of(const CausalLmConfig& model, const std::string& model_type);

PeftAdapter peft_adapter(const nn::LazyTensors& weights, const HfForm& form, const PeftBase& base);

}  // namespace keel::models
