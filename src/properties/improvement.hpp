#pragma once

#include <unordered_set>

#include "properties/commands.hpp"
#include "properties/trained_predictor.hpp"

namespace keel::properties {

/// The logarithm of the mean of max(X, 0) for a normal X. It still ranks where that mean is too small for a double.
double log_expected_excess(double mean, double deviation);

/// Ranks experiments by how much each is expected to gain over the best measured row (Jones et al., 1998).
struct Improvement {
  /// Nothing if `direction` names no target. Of the rows, only those that are `eligible` set the record, if any is.
  static std::optional<Improvement> of(const TrainedPredictor& run, const Direction& direction,
                                       const std::function<bool(const chem::Formula&)>& eligible = {});

  [[nodiscard]] bool is_measured(const chem::Row& row) const { return measured.contains(chem::experiment_key(row)); }
  /// For a target of yes and no, it is the chance of the wanted one.
  [[nodiscard]] double log_expected(const Predictions& predictions, size_t index) const;
  /// The same for the `row` of that index, which gains nothing if it has been measured.
  [[nodiscard]] double log_expected(const chem::Row& row, const Predictions& predictions, size_t index) const {
    return is_measured(row) ? -HUGE_VAL : log_expected(predictions, index);
  }
  /// Spreadsheets and many parsers do not read the smallest doubles, so those become 0.
  [[nodiscard]] double expected(const chem::Row& row, const Predictions& predictions, size_t index) const {
    const double gain = std::exp(log_expected(row, predictions, index));
    return std::isnormal(gain) ? gain : 0;
  }

  size_t target = 0;
  bool is_yes_no = false;
  double sign = 1;
  double record = 0;
  std::unordered_set<std::string> measured;
};

}  // namespace keel::properties
