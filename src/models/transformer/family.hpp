#pragma once

#include "models/import/hf_json.hpp"
#include "models/import/stored_weights.hpp"
#include "models/transformer/config.hpp"

namespace keel::models {

/// A kind of language model: what its blocks are made of, and how `transformers` stores it. A family is one file in
/// families/, and a line in family.cpp.
struct Family {
  struct Architecture {
    const char* name;
    const char* model_type;
    /// If the language model is only a part: what takes the place of "model." in its tensors' names.
    const char* text_module = nullptr;
  };

  const char* name;                         ///< The value of model.family.
  std::vector<Architecture> architectures;  ///< An export is of the first.
  nn::BlockStyle style;
  bool scales_embedding = false;   ///< By the root of the width.
  bool learned_positions = false;  ///< In place of RoPE.

  /// keel's model.* keys, without that prefix. Throws an InputError that names the settings which keel lacks.
  Json (*read_config)(const HfJson& file);
  /// config.json, less `architectures` and `model_type`. Throws an InputError for what the architecture lacks.
  Json (*write_config)(const CausalLmConfig& model, int64_t table_rows);
  /// All parameters but the head, starting with the embedding table.
  std::vector<Stacked> (*tensor_names)(const CausalLmConfig& model, int64_t table_rows);
  /// The name that tensor_names() has for a stored tensor, or an empty one if it is no weight of the language model.
  std::string (*usual_name)(const std::string& stored);
};

const std::vector<const Family*>& families();

const Family& llama_family();
const Family& mistral_family();
const Family& qwen2_family();
const Family& qwen3_family();
const Family& gemma3_family();
const Family& gpt2_family();

inline constexpr const char* kHfHead = "lm_head.weight";

/// The name of a weight or a bias, less its last part.
inline std::string module_of(const std::string& tensor) { return tensor.substr(0, tensor.rfind('.')); }

/// The family's tensor_names(), and the head unless it is tied.
std::vector<Stacked> hf_layout(const CausalLmConfig& model, int64_t table_rows);

}  // namespace keel::models
