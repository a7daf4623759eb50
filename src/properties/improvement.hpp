#pragma once

#include "properties/commands.hpp"
#include "properties/trained_predictor.hpp"

namespace keel::properties {

/// The logarithm of the mean of max(X, 0) for a normal X. It still ranks where that mean is too small for a double.
double log_expected_excess(double mean, double deviation);

/// Ranks experiments by how much each is expected to gain over the best training row (Jones et al., 1998).
class Improvement {
 public:
  /// Nothing if `direction` names no target. Of the rows, only those that are `eligible` set the record, if any is.
  static std::optional<Improvement> of(const TrainedPredictor& run, const Direction& direction,
                                       const std::function<bool(const chem::Formula&)>& eligible = {});

  /// For a target of yes and no, it is the chance of the wanted one.
  [[nodiscard]] double expected(const Predictions& predictions, size_t row) const {
    return std::exp(log_expected(predictions, row));
  }
  [[nodiscard]] double log_expected(const Predictions& predictions, size_t row) const;

 private:
  size_t target_ = 0;
  bool is_yes_no_ = false;
  double sign_ = 1;
  double record_ = 0;
};

}  // namespace keel::properties
