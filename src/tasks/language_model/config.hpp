#pragma once

#include "core/files.hpp"
#include "data/text/corpus.hpp"
#include "data/text/tokenizer.hpp"
#include "models/transformer/causal_lm.hpp"

namespace keel::tasks::lm {

struct LmDataConfig {
  std::vector<fs::path> paths;
  std::vector<fs::path> validation_paths;
  std::vector<double> weights;      ///< None, or one for each path, which is then a corpus of its own.
  Strings names;                    ///< One for each weight.
  int64_t synthetic_documents = 0;  ///< Used if there is no path.
  std::string tokenizer = "bytes";
  text::TokenizerOptions tokenizing;
  fs::path chat_template;  ///< The tokenizer's own if empty.
  text::CorpusOptions reading;
  int64_t sequence_length = 2048;
  /// Without validation paths, the tail of the data is held out: this share of it, but at most so many tokens.
  double validation_share = 0.05;
  int64_t validation_tokens = 4'000'000;
  bool separate_documents = false;
  int64_t max_documents = 32;  ///< Per sequence.
  int64_t recall_facts = 0;    ///< Per training sequence.
};

/// The run that one with this config is tuned from; empty if there is none.
fs::path origin_run(Config config);

/// That family has a config and a task of its own.
bool is_t5(Config config);

/// Those that say how bytes become characters.
void read_text_keys(Config& config, text::CorpusOptions& options);

struct LmConfig {
  static LmConfig read(Config& config);

  models::CausalLmConfig model;
  LmDataConfig data;
  double beta = 0.1;  ///< Of DPO.
  fs::path origin;
};

}  // namespace keel::tasks::lm
