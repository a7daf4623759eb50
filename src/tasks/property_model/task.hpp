#pragma once

#include "models/property/predictor.hpp"
#include "properties/formula_task.hpp"

namespace keel::tasks::property {

/// Training steps the predictor's networks. Its trees are grown before the first step.
class PropertyTask final : public properties::FormulaTask {
 public:
  PropertyTask(const properties::TableSource& data, const models::PredictorConfig& model, nn::Parameters parameters);

  [[nodiscard]] std::vector<train::Fault> faults() const override;

  [[nodiscard]] nn::Batch train_batch(uint64_t seed, int64_t step, int64_t first_row, int64_t rows) const override;
  [[nodiscard]] int64_t epoch_rows() const override { return std::ssize(learned_rows()); }
  [[nodiscard]] nn::Batch evaluation_batch(train::Split split, int64_t first, int64_t rows) const override;
  [[nodiscard]] std::string locate(const nn::Batch& batch, train::Split split,
                                   guards::Location location) const override;

  void prepare(nn::Batch& batch, guards::Checks& checks, const guards::GuardConfig& config) const override;
  [[nodiscard]] train::LossOutput forward(const nn::Batch& batch, const nn::Pass& pass) const override;
  [[nodiscard]] train::Sums evaluate(const nn::Batch& batch, const nn::Pass& pass) const override;
  [[nodiscard]] properties::Estimates estimate(std::span<const chem::Row> rows, const Runtime& runtime) const override;
  [[nodiscard]] const models::PropertyPredictor* predictor() const override { return &model_; }

  [[nodiscard]] run::Metrics summarize(const run::Totals& totals, bool evaluation) const override;
  [[nodiscard]] train::MetricNames metric_names() const override;
  [[nodiscard]] guards::LossReading read_loss(const run::Metrics& metrics) const override;
  void show_samples(const Runtime& runtime, const fs::path& run, std::ostream& out) const override;

 private:
  void fit(const chem::Rows& rows, const std::vector<bool>& known) override;
  [[nodiscard]] nn::Batch batch_of(std::span<const chem::Row> rows, bool for_estimates) const;

  size_t targets_;
  models::PropertyPredictor model_;
};

}  // namespace keel::tasks::property
