#pragma once

#include <cmath>
#include <cstdint>
#include <optional>
#include <vector>

namespace keel::properties {

/// As models::EstimateField describes them.
struct Estimate {
  double value = 0;
  double uncertainty = 0;  ///< Above 0.
  double amount = value;
  double above_zero = 1;
  double reported = NAN;
};

struct Interval {
  [[nodiscard]] bool holds(double value) const { return low <= value && value <= high; }

  double low = 0;
  double high = 0;
};

/// Conformal prediction that is conditional on the label (Vovk, 2012), so that 90% of the rows are covered in each
/// range of the measured value, and not only on average. Each range admits its values up to its own number of
/// uncertainties from the estimate, an exact 0 is admitted by its probability, and the interval spans all of these.
class Calibration {
 public:
  static constexpr int64_t kFewestRows = 9;

  /// From rows that the estimates have not learned. Fewer than kFewestRows support no such interval.
  static std::optional<Calibration> fit(const std::vector<Estimate>& estimates, const std::vector<double>& measured);

  [[nodiscard]] Interval interval(const Estimate& estimate, double lowest) const;
  /// How many uncertainties cover 90% of all amounts.
  [[nodiscard]] double scale() const { return scale_; }

 private:
  struct Range {
    Interval values;
    double limit = 0;
  };

  double scale_ = 1;
  std::vector<Range> ranges_;
  double zero_below_ = 0.9;  // An estimate's probability of being above 0, below which 0 is admitted.
};

}  // namespace keel::properties
