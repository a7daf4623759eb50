#pragma once

#include "chem/known.hpp"
#include "commands/job.hpp"
#include "properties/formula_task.hpp"

namespace keel::properties {

/// `choice` in fp32, whatever it was trained in, unless it says otherwise: results then agree between devices.
commands::ModelChoice in_full_precision(commands::ModelChoice choice);

/// The same, for a command whose input is another file than the run's: the settings for it do not reach the config.
commands::ModelChoice without_input_settings(commands::ModelChoice choice);

struct Prediction : Estimate {
  std::optional<Interval> interval;  ///< None for a probability, or with too few rows.
  double deviation = 0;              ///< Of a normal distribution of the amount: calibrated, or else the model's own.
};

/// By target, then by row.
using Predictions = std::vector<std::vector<Prediction>>;

/// A trained FormulaTask together with the table that it learned from.
class TrainedPredictor : NonCopyable {
 public:
  /// Throws an InputError if `trained` is of another task, or its table cannot be had.
  explicit TrainedPredictor(const commands::TrainedModel& trained);

  [[nodiscard]] bool is_synthetic() const { return task.source().path.empty(); }
  /// Of the run's own table.
  [[nodiscard]] chem::Rows rows_with(size_t target, chem::Split split) const;
  /// All that the model has learned, the base run's too.
  [[nodiscard]] chem::Rows training_rows() const;
  /// Whether any training row had a value.
  [[nodiscard]] bool can_predict() const;
  /// Throws an InputError that names `flag` unless there is one of that name.
  [[nodiscard]] size_t target_named(const std::string& name, const std::string& flag) const;

  /// Of the learned rows that have one.
  [[nodiscard]] std::vector<double> learned_values(size_t target) const;
  /// A file of formulas to answer for, under the run's conditions. `settings` are those of the command line.
  [[nodiscard]] chem::Table read_queries(const fs::path& file, const Strings& settings,
                                         const std::optional<chem::Scan>& scan = {}) const;

  /// The first call calibrates the intervals on rows out of fold, or else on the validation rows.
  [[nodiscard]] Predictions predict(std::span<const chem::Row> rows) const;

  const FormulaTask& task;
  const Runtime& runtime;
  const chem::Table table;
  const chem::Table seen;  ///< `table` and the rows behind train.init_from, with all learned ones as train.
  const chem::KnownFormulas known;

 private:
  void calibrate() const;

  mutable std::vector<std::optional<Calibration>> calibrations_;
};

void warn_of_unseen_elements(const TrainedPredictor& run, const chem::Table& queries);

/// NAME_predicted, NAME_low and NAME_high, or NAME_probability, for each target. A column of words has NAME_predicted
/// after its last word's.
Strings prediction_columns(const chem::Table& table);
/// Their cells for one row, each after a comma.
std::string prediction_cells(const chem::Table& table, const Predictions& predictions, size_t row);

/// The same of the probability of being above 0, for each target that has one.
Strings above_zero_columns(const chem::Table& table, const Predictions& predictions);
std::string above_zero_cells(const Predictions& predictions, size_t row);

}  // namespace keel::properties
