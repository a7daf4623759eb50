#include "properties/calibration.hpp"

#include <algorithm>

namespace keel::properties {
namespace {

constexpr size_t kRowsOfARange = 60;
constexpr size_t kMostRanges = 8;
constexpr int kSweeps = 4;

/// In uncertainties. The less likely any amount is, the fewer are admitted.
double doubt(const Estimate& estimate) { return -std::log(std::max(estimate.above_zero, 1e-3)) / 2; }

double nine_in_ten(std::vector<double> needed) {
  const size_t rank = (9 * (needed.size() + 1) + 9) / 10;  // The new row counts too, and the rank is rounded up.
  std::ranges::sort(needed);
  return needed.at(rank - 1);
}

/// Halfway between ranges with equally many rows and ranges of equal width, so that a thin tail gets its own.
std::vector<double> cuts_of(std::vector<double> values) {
  std::ranges::sort(values);
  const size_t count = values.size();
  const double width = values[count - 1 - count / 50] - values[count / 50];
  std::vector<double> cuts;
  for (size_t first = 0, end = kRowsOfARange; end + kRowsOfARange <= count; ++end) {
    const double size = static_cast<double>(end - first) / static_cast<double>(count) +
                        (values[end] - values[std::max(first, count / 50)]) / width;
    if (end - first < kRowsOfARange || values[end] == values[end - 1] || size < 2.0 / kMostRanges) continue;
    cuts.push_back(values[first = end]);
  }
  return cuts;
}

}  // namespace

std::optional<Calibration> Calibration::fit(const std::vector<Estimate>& estimates,
                                            const std::vector<double>& measured) {
  const bool has_stages = std::ranges::any_of(estimates, [](const Estimate& one) { return one.above_zero < 1; });
  std::vector<size_t> rows;
  std::vector<double> amounts;
  std::vector<double> errors;
  std::vector<double> of_zeros;
  for (size_t i = 0; i < measured.size(); ++i) {
    const Estimate& estimate = estimates.at(i);
    if (has_stages && measured[i] == 0) {
      of_zeros.push_back(estimate.above_zero);
      continue;
    }
    rows.push_back(i);
    amounts.push_back(measured[i]);
    errors.push_back(std::abs(measured[i] - estimate.amount) / estimate.uncertainty);
  }
  if (std::ssize(rows) < kFewestRows) return std::nullopt;
  Calibration result;
  result.scale_ = nine_in_ten(errors);
  if (std::ssize(of_zeros) >= kFewestRows) result.zero_below_ = std::nextafter(nine_in_ten(of_zeros), 2);
  double low = -HUGE_VAL;
  for (const double cut : cuts_of(amounts)) {
    result.ranges_.push_back({{low, std::nextafter(cut, low)}, result.scale_});
    low = cut;
  }
  result.ranges_.push_back({{low, HUGE_VAL}, result.scale_});

  // A range needs no limit for the rows that the others' values already span.
  for (int sweep = 0; sweep < kSweeps; ++sweep) {
    for (Range& range : result.ranges_) {
      range.limit = -HUGE_VAL;
      std::vector<double> needed;
      for (size_t i = 0; i < rows.size(); ++i) {
        const Estimate& estimate = estimates[rows[i]];
        if (!range.values.holds(amounts[i])) continue;
        needed.push_back(result.interval(estimate, -HUGE_VAL).holds(amounts[i]) ? 0 : errors[i] + doubt(estimate));
      }
      range.limit = nine_in_ten(needed);
    }
  }
  return result;
}

Interval Calibration::interval(const Estimate& estimate, double lowest) const {
  Interval all{estimate.above_zero < std::min(zero_below_, 1.0) ? 0 : estimate.value, estimate.value};
  for (const auto& [values, limit] : ranges_) {
    const double reach = (limit - doubt(estimate)) * estimate.uncertainty;
    const Interval own{std::max(estimate.amount - reach, values.low), std::min(estimate.amount + reach, values.high)};
    if (own.low <= own.high) all = {std::min(all.low, own.low), std::max(all.high, own.high)};
  }
  return {std::max(all.low, lowest), all.high};
}

}  // namespace keel::properties
