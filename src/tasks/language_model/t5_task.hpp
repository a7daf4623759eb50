#pragma once

#include "models/t5/t5.hpp"
#include "tasks/language_model/t5_examples.hpp"
#include "train/task.hpp"

namespace keel::tasks::lm {

struct T5TaskConfig {
  static T5TaskConfig read(Config& config);

  models::T5Config model;
  std::vector<fs::path> paths;
  std::vector<fs::path> validation_paths;
  fs::path tokenizer;
  text::CorpusOptions reading;
  int64_t sequence_length = 128;  ///< The least that a row has for prompts.
  double validation_share = 0.05;
  fs::path origin;
};

/// An encoder reads the prompt, and a decoder learns its answer.
class T5Task final : public train::Task {
 public:
  T5Task(const T5TaskConfig& config, nn::Parameters parameters);

  [[nodiscard]] const T5TaskConfig& config() const { return config_; }
  [[nodiscard]] const models::T5& model() const { return model_; }
  [[nodiscard]] const text::UnigramTokenizer& tokenizer() const { return tokenizer_; }
  [[nodiscard]] const PackedRows& held_out() const { return held_out_; }
  /// As t5_ids() gives them.
  [[nodiscard]] std::vector<int32_t> ids(const std::string& text, const std::string& place) const;
  [[nodiscard]] std::vector<Example> examples_in(const std::vector<fs::path>& paths,
                                                 const std::vector<fs::path>& exclude = {}) const;
  /// [rows, length]: the cross-entropy of each label of a batch on the device, and 0 at padding.
  [[nodiscard]] at::Tensor losses(const nn::Batch& batch, const nn::Pass& pass) const;

  [[nodiscard]] std::vector<train::Fault> faults() const override;
  std::string load_data() override;
  void load_evaluation_data(const fs::path& file, bool by_split) override;
  void show_data() const override;
  void write_files(const fs::path& folder) const override;

  [[nodiscard]] nn::Batch train_batch(uint64_t seed, int64_t step, int64_t first_row, int64_t rows) const override;
  [[nodiscard]] int64_t epoch_rows() const override { return train_.size(); }
  [[nodiscard]] int64_t evaluation_rows(train::Split split) const override;
  [[nodiscard]] nn::Batch evaluation_batch(train::Split split, int64_t first, int64_t rows) const override;
  [[nodiscard]] std::string locate(const nn::Batch& batch, train::Split split,
                                   guards::Location location) const override;

  void prepare(nn::Batch& batch, guards::Checks& checks, const guards::GuardConfig& config) const override;
  [[nodiscard]] train::LossOutput forward(const nn::Batch& batch, const nn::Pass& pass) const override;

  [[nodiscard]] run::Metrics summarize(const run::Totals& totals, bool evaluation) const override;
  [[nodiscard]] train::MetricNames metric_names() const override;
  [[nodiscard]] guards::LossReading read_loss(const run::Metrics& metrics) const override;
  [[nodiscard]] std::string how_to_shrink_a_row() const override {
    return "shorten the longest examples, or use a smaller model";
  }
  void show_samples(const Runtime& runtime, const fs::path& run, std::ostream& out) const override;

 private:
  [[nodiscard]] at::Tensor states(const nn::Batch& batch, const nn::Pass& pass) const;

  T5TaskConfig config_;
  text::UnigramTokenizer tokenizer_;
  models::T5 model_;
  PackedRows train_;
  PackedRows held_out_;
  bool held_out_is_given_ = false;
};

}  // namespace keel::tasks::lm
