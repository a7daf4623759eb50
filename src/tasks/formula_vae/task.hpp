#pragma once

#include "models/vae/model.hpp"
#include "tasks/formula_vae/examples.hpp"

namespace keel::tasks::vae {

class VaeTask final : public properties::FormulaTask {
 public:
  VaeTask(const VaeConfig& config, nn::Parameters parameters);

  [[nodiscard]] guards::Monitors monitors() const override { return models::VaeModel::monitors(); }
  [[nodiscard]] std::vector<train::Fault> faults() const override;
  [[nodiscard]] const models::VaeModel& model() const { return model_; }
  [[nodiscard]] const VaeConfig& config() const { return config_; }

  [[nodiscard]] nn::Batch train_batch(uint64_t seed, int64_t step, int64_t first_row, int64_t rows) const override;
  [[nodiscard]] nn::Batch evaluation_batch(train::Split split, int64_t first, int64_t rows) const override;
  [[nodiscard]] std::string locate(const nn::Batch& batch, train::Split split,
                                   guards::Location location) const override;

  void prepare(nn::Batch& batch, guards::Checks& checks, const guards::GuardConfig& config) const override;
  [[nodiscard]] train::LossOutput forward(const nn::Batch& batch, const nn::Pass& pass) const override;
  [[nodiscard]] train::Sums evaluate(const nn::Batch& batch, const nn::Pass& pass) const override;
  [[nodiscard]] properties::Estimates estimate(std::span<const chem::Row> rows, const Runtime& runtime) const override;
  [[nodiscard]] const models::PropertyPredictor* predictor() const override {
    return model_.tc_predictor ? &*model_.tc_predictor : nullptr;
  }

  [[nodiscard]] run::Metrics summarize(const run::Totals& totals, bool evaluation) const override;
  [[nodiscard]] train::MetricNames metric_names() const override;
  [[nodiscard]] guards::LossReading read_loss(const run::Metrics& metrics) const override;
  [[nodiscard]] std::optional<guards::Event> check_validation(const run::Metrics& metrics, int64_t step,
                                                              const guards::GuardConfig& config) const override;
  void show_samples(const Runtime& runtime, const fs::path& run, std::ostream& out) const override;

 private:
  [[nodiscard]] bool learns_formulas() const override { return true; }
  void fit(const chem::Rows& rows, const std::vector<bool>& known) override;
  /// Adds what a `tc_predictor` reads.
  [[nodiscard]] nn::Batch with_tc_fields(nn::Batch batch, std::span<const chem::Row> rows, bool for_estimates) const;

  VaeConfig config_;
  models::VaeModel model_;
};

}  // namespace keel::tasks::vae
