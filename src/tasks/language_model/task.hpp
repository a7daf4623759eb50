#pragma once

#include "data/text/tokenizer_files.hpp"
#include "models/transformer/causal_lm.hpp"
#include "tasks/language_model/mixture.hpp"
#include "tasks/sequence_faults.hpp"

namespace keel::tasks::lm {

/// In a run's folder, if its training data ends with tokens that model.stop_tokens lacks.
inline constexpr const char* kStopTokensFile = "stop_tokens.json";

class LmTask final : public train::Task {
 public:
  LmTask(const LmConfig& config, nn::Parameters parameters);

  [[nodiscard]] guards::Monitors monitors() const override { return models::CausalLm::monitors(); }
  [[nodiscard]] std::vector<train::Fault> faults() const override { return sequence_faults(vocabulary()); }
  [[nodiscard]] int64_t vocabulary() const { return tokenizer_->size(); }
  [[nodiscard]] const LmConfig& config() const { return config_; }
  [[nodiscard]] const models::CausalLm& model() const { return model_; }
  [[nodiscard]] const text::Tokenizer& tokenizer() const { return *tokenizer_; }
  [[nodiscard]] const Mixture& held_out() const { return held_out_; }
  /// The tokenizer's, with data.chat_template in place of its own template.
  [[nodiscard]] text::TokenizerFiles tokenizer_files() const;
  [[nodiscard]] chat::TemplateOptions chat_options() const;
  /// The configured ones, and those with which `run` was taught to end its texts.
  [[nodiscard]] std::vector<int64_t> stop_tokens(const fs::path& run) const;

  std::string load_data() override;
  void load_evaluation_data(const fs::path& file, bool by_split) override;
  void show_data() const override;
  void measure_start(const train::Start& start) override;
  [[nodiscard]] std::vector<int64_t> trained_tokens() const override { return config_.model.lora.tokens; }
  [[nodiscard]] std::vector<int64_t> tokens_to_train() const override;
  void train_tokens(const std::vector<int64_t>& tokens) override { model_.train_tokens(parameters_, tokens); }
  void write_files(const fs::path& folder) const override;

  [[nodiscard]] nn::Batch train_batch(uint64_t seed, int64_t step, int64_t first_row, int64_t rows) const override;
  [[nodiscard]] int64_t epoch_rows() const override { return train_.row_count(config_.data.sequence_length); }
  [[nodiscard]] int64_t evaluation_rows(train::Split split) const override;
  [[nodiscard]] nn::Batch evaluation_batch(train::Split split, int64_t first, int64_t rows) const override;
  [[nodiscard]] std::string locate(const nn::Batch& batch, train::Split split,
                                   guards::Location location) const override;

  [[nodiscard]] int64_t counted_rows(const nn::Batch& batch) const override;
  void prepare(nn::Batch& batch, guards::Checks& checks, const guards::GuardConfig& config) const override;
  [[nodiscard]] train::LossOutput forward(const nn::Batch& batch, const nn::Pass& pass) const override;
  [[nodiscard]] train::Sums evaluate(const nn::Batch& batch, const nn::Pass& pass) const override;

  [[nodiscard]] run::Metrics summarize(const run::Totals& totals, bool evaluation) const override;
  [[nodiscard]] train::MetricNames metric_names() const override;
  [[nodiscard]] guards::LossReading read_loss(const run::Metrics& metrics) const override;
  [[nodiscard]] bool can_save_memory(nn::Activations way) const override {
    return way > config_.model.decoder.activations;
  }
  [[nodiscard]] std::string how_to_shrink_a_row() const override;
  void show_samples(const Runtime& runtime, const fs::path& run, std::ostream& out) const override;

  /// Whether an evaluation's metrics include the totals of sums_by_position().
  bool measures_positions = false;

 private:
  [[nodiscard]] std::vector<int64_t> configured_stop_tokens() const;
  [[nodiscard]] at::Tensor states(const nn::Batch& batch, const nn::Pass& pass) const;
  /// Of evaluate(), from the losses [rows, n] of the things that `count`.
  [[nodiscard]] train::Sums sums_by_corpus(const nn::Batch& batch, const at::Tensor& losses,
                                           const at::Tensor& count) const;
  /// loss_NAME for each held-out corpus, if there are several.
  [[nodiscard]] Strings corpus_losses() const;
  [[nodiscard]] bool is_synthetic() const { return config_.data.paths.empty(); }

  LmConfig config_;
  std::unique_ptr<text::Tokenizer> tokenizer_;
  models::CausalLm model_;
  Mixture train_;
  Mixture held_out_;
  bool held_out_is_given_ = false;
};

}  // namespace keel::tasks::lm
