#pragma once

#include "commands/commands.hpp"
#include "data/series/trained_rows.hpp"
#include "tasks/forecaster/windows.hpp"

namespace keel::tasks::forecast {

inline constexpr const char* kTrainedRows = "trained_rows.json";
inline constexpr const char* kSyntheticTable = "synthetic.csv";
inline constexpr const char* kFinalWeights = "final.safetensors";

/// A row of a batch is a window of several series.
class ForecasterTask final : public train::Task {
 public:
  ForecasterTask(const ForecasterConfig& config, nn::Parameters parameters);

  [[nodiscard]] const ForecasterConfig& config() const { return config_; }
  [[nodiscard]] const forecasting::Model& model() const { return *model_; }

  [[nodiscard]] std::vector<train::Fault> faults() const override;

  std::string load_data() override;
  void load_evaluation_data(const fs::path& file, bool by_split) override;
  /// Of the configured data, as training rows.
  void load_all_rows();
  void fit_statistics() override { start_from(std::nullopt); }
  void start_from(const std::optional<fs::path>& run) override;
  void write_files(const fs::path& folder) const override;

  [[nodiscard]] nn::Batch train_batch(uint64_t seed, int64_t step, int64_t first_row, int64_t rows) const override;
  [[nodiscard]] int64_t evaluation_rows(train::Split split) const override;
  [[nodiscard]] nn::Batch evaluation_batch(train::Split split, int64_t first, int64_t rows) const override;
  [[nodiscard]] std::string locate(const nn::Batch& batch, train::Split split,
                                   guards::Location location) const override;

  void prepare(nn::Batch& batch, guards::Checks& checks, const guards::GuardConfig& config) const override;
  [[nodiscard]] train::LossOutput forward(const nn::Batch& batch, const nn::Pass& pass) const override;
  [[nodiscard]] train::Sums evaluate(const nn::Batch& batch, const nn::Pass& pass) const override;

  [[nodiscard]] run::Metrics summarize(const run::Totals& totals, bool evaluation) const override;
  [[nodiscard]] train::MetricNames metric_names() const override;
  [[nodiscard]] std::string how_to_shrink_a_row() const override;
  void show_samples(const Runtime& runtime, const fs::path& run, std::ostream& out) const override;

 private:
  const series::Table& read_data(const fs::path& file);
  void use_parts(std::vector<Parts> parts);
  [[nodiscard]] train::Sums sums(const nn::Batch& batch, bool as_forecast, const nn::Pass& pass) const;

  ForecasterConfig config_;
  std::unique_ptr<forecasting::Model> model_;
  std::unique_ptr<Objective> objective_;  // Kronos has none.
  std::optional<Dataset> data_;
  std::optional<Windows> windows_;
  bool is_synthetic_;
  /// What the starting weights have learned. Unset on resuming, when the run's folder has it.
  std::optional<std::vector<series::TrainedRows>> inherited_;
};

/// What the model of `run` has learned, in that run and in those that it started from.
std::vector<series::TrainedRows> trained_rows_of(const fs::path& run);

}  // namespace keel::tasks::forecast
