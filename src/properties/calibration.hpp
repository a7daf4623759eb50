#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace keel::properties {

/// A predicted value or probability, and the model's own uncertainty in the same unit.
struct Estimate {
  double value = 0;
  double uncertainty = 0;  ///< Above 0.
};

struct Interval {
  [[nodiscard]] bool holds(double value) const { return low <= value && value <= high; }

  double low = 0;
  double high = 0;
};

/// Split conformal prediction: one factor scales the model's own uncertainties until they cover 90% of held-out rows.
struct Calibration {
  static constexpr int64_t kFewestRows = 9;

  /// From rows that the model was not trained on. Fewer than kFewestRows support no such interval.
  static std::optional<Calibration> fit(const std::vector<Estimate>& predictions, const std::vector<double>& measured);

  [[nodiscard]] Interval interval(const Estimate& prediction, double lowest) const;

  double scale = 1;
};

}  // namespace keel::properties
