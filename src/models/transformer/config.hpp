#pragma once

#include "models/import/stored_weights.hpp"
#include "nn/stack.hpp"

namespace keel::models {

struct Family;

struct CausalLmConfig {
  /// The model.* and lora.* keys, and train.activation_checkpointing.
  static CausalLmConfig read(Config& config, int64_t default_max_length);

  const Family* family = nullptr;
  /// Its first spec is that of model.attention. The layers of model.window_layers have a second.
  nn::StackConfig decoder;
  nn::LoraConfig lora;
  int64_t vocabulary = 0;  ///< Rows of the embedding table; 0 for the tokenizer's size, rounded up to 64.
  int64_t positions = 0;   ///< Rows of the table of learned positions; 0 with RoPE.
  bool tie_embeddings = false;
  int64_t max_length = 0;            ///< Of a prompt and what is generated after it.
  std::vector<int64_t> stop_tokens;  ///< The ids that end generation; if there is none, the end-of-text token.
  /// Only for an export to state.
  std::optional<int64_t> bos_token;
  std::optional<int64_t> pad_token;
};

/// They go by the names that `transformers` gives the linear maps of the `layout`.
void read_lora_targets(Config& config, const std::function<std::vector<Stacked>()>& layout, nn::LoraConfig& lora);

}  // namespace keel::models
