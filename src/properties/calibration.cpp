#include "properties/calibration.hpp"

#include <algorithm>
#include <cmath>

namespace keel::properties {

std::optional<Calibration> Calibration::fit(const std::vector<Estimate>& predictions,
                                            const std::vector<double>& measured) {
  if (std::ssize(measured) < kFewestRows) return std::nullopt;
  std::vector<double> needed;
  needed.reserve(measured.size());
  for (size_t i = 0; i < measured.size(); ++i)
    needed.push_back(std::abs(measured[i] - predictions.at(i).value) / predictions[i].uncertainty);
  std::ranges::sort(needed);
  const size_t rank = (9 * (needed.size() + 1) + 9) / 10;  // The new row counts too, and the rank is rounded up.
  return Calibration{needed.at(rank - 1)};
}

Interval Calibration::interval(const Estimate& prediction, double lowest) const {
  return {std::max(prediction.value - scale * prediction.uncertainty, lowest),
          prediction.value + scale * prediction.uncertainty};
}

}  // namespace keel::properties
