#pragma once

#include "models/transformer/family.hpp"

namespace keel::models {

/// A folder in which Hugging Face's `transformers` has stored a model. docs/hugging-face.md describes the exchange.
struct HfModel {
  /// Reads config.json and generation_config.json. Throws an InputError for what keel does not implement.
  static HfModel read(const fs::path& folder);

  /// Throws an InputError that names those outside a table of `rows`.
  void require_special_ids_within(int64_t rows) const;

  /// Checks model.safetensors or its shards, and gives the values for the `parameters` of a new `model`, which must
  /// outlive them. Rows of a table past `table_rows` become the mean of the others. With NSA, each branch gets the
  /// dense keys and values, and the gates open the selected branch.
  [[nodiscard]] nn::LazyTensors weights(const nn::Parameters& parameters, const CausalLmConfig& model) const;

  struct SpecialId {
    std::string place;  ///< The file and the key.
    int64_t id;
  };

  fs::path folder;
  std::string model_type;
  Json generation;   ///< As read_generation_config() gives it.
  Strings settings;  ///< keel's model.* keys as `key=value`.
  int64_t table_rows = 0;
  int64_t max_length = 0;
  std::vector<SpecialId> special_ids;
};

}  // namespace keel::models
