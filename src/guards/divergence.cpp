#include "guards/divergence.hpp"

#include <algorithm>
#include <cmath>

namespace keel::guards {
namespace {

constexpr double kExcessLimit = 40;
constexpr double kExcessPerStep = 10;  // So that it takes at least four bad batches in a row.
constexpr double kLevelRate = 0.1;
constexpr double kNoiseRate = 0.05;
constexpr int64_t kShortestJudgedRun = 20;
constexpr int64_t kRowsOfALevel = 16;
constexpr double kClearlyWorse = 0.03;

}  // namespace

int64_t steps_to_level(int64_t rows_per_step) { return (kRowsOfALevel + rows_per_step - 1) / rows_per_step; }

bool is_clearly_worse(double loss, double other) {
  return !(loss <= other + kClearlyWorse * std::max(std::abs(other), 1.0));
}

// The largest of a quarter of what has been learnt, a quarter of the loss itself, and thrice the noise.
double LossTrend::tolerance(const LossReading& reading) const {
  const double learnt = std::max(first, reading.untrained.value_or(first)) - best;
  return std::max({learnt / 4, std::abs(best) / 4, 3 * noise, 1e-12});
}

bool LossTrend::is_too_high(const LossReading& reading) const {
  return count > 0 && reading.loss - best > tolerance(reading);
}

bool LossTrend::is_healthy(const LossReading& reading) const {
  return std::isfinite(reading.loss) && excess == 0 && !is_too_high(reading) &&
         level - best <= std::max(tolerance(reading) / 4, 2 * noise);
}

void LossTrend::observe(const LossReading& reading, bool applied) {
  if (!std::isfinite(reading.loss) || !std::isfinite(reading.settled)) return;  // A matter for another guard.
  if (count == 0) {
    if (!applied) return;
    first = best = settled = reading.settled;
    level = reading.loss;
  }
  const double limit = tolerance(reading);
  const double over = (reading.loss - best) / limit - 1;
  excess = std::clamp(excess + std::clamp(over, -kExcessPerStep, kExcessPerStep), 0.0, kExcessLimit);
  if (!applied) return;
  if (count < reading.steps_to_level) return find_first_level(reading);

  // An outlier moves each average no further than a loss at the tolerance would, and a diverging loss is not noise.
  const double change = std::clamp(reading.loss - level, -limit, limit);
  ++count;
  if (over < 0) noise = std::lerp(noise, std::abs(change), std::max(kNoiseRate, 1 / static_cast<double>(count)));
  level += kLevelRate * change;
  settled += kLevelRate * std::clamp(reading.settled - settled, -limit, limit);
  best = std::min(best, settled);
}

// The averages rise as plain means do, but no higher than the loss of a model that knows nothing. They fall as always.
void LossTrend::find_first_level(const LossReading& reading) {
  const double most = reading.untrained ? std::max(*reading.untrained, level) : INFINITY;
  const double share = 1 / static_cast<double>(++count);
  const auto averaged = [&](double average, double loss) {
    return std::lerp(average, std::min(loss, most), loss > average ? share : std::min(share, kLevelRate));
  };
  noise = std::lerp(noise, std::abs(std::min(reading.loss, most) - level), share);
  level = averaged(level, reading.loss);
  best = settled = averaged(settled, reading.settled);
  first = std::max(first, settled);
}

bool LossTrend::has_diverged(bool rate_is_far_too_high) const {
  return excess >= (rate_is_far_too_high ? kExcessPerStep : kExcessLimit);
}

bool LossTrend::is_worse_than_at_first() const {
  return count >= kShortestJudgedRun && level > first + 4 * noise + 0.02 * std::abs(first);
}

}  // namespace keel::guards
