#include "properties/improvement.hpp"

#include <numbers>

#include "core/log.hpp"

namespace keel::properties {

double log_expected_excess(double mean, double deviation) {
  constexpr double kFarTail = -30;
  if (deviation <= 0) return std::log(std::max(mean, 0.0));
  const double z = mean / deviation;
  const double log_density = -z * z / 2 - std::log(2 * std::numbers::pi) / 2;
  return std::log(deviation) + (z < kFarTail
                                    ? log_density - std::log(z * z + 3)
                                    : std::log(z * std::erfc(-z / std::numbers::sqrt2) / 2 + std::exp(log_density)));
}

std::optional<Improvement> Improvement::of(const TrainedPredictor& run, const Direction& direction,
                                           const std::function<bool(const chem::Formula&)>& eligible) {
  if (!direction.maximize && !direction.minimize) return std::nullopt;
  Improvement goal;
  goal.sign_ = direction.maximize ? 1 : -1;
  goal.target_ = direction.maximize ? run.target_named(*direction.maximize, "--maximize")
                                    : run.target_named(*direction.minimize, "--minimize");
  const chem::Target& target = run.table.targets[goal.target_];
  goal.is_yes_no_ = target.is_yes_no;
  if (target.is_yes_no) return goal;
  chem::Rows rows = run.training_rows();
  std::erase_if(rows, [&](const chem::Row& row) { return !row.value(goal.target_); });
  const chem::Row best = std::ranges::max(rows, {}, [&](const chem::Row& row) {
    return std::pair(!eligible || eligible(row.formula), goal.sign_ * row.values[goal.target_]);
  });
  goal.record_ = best.values[goal.target_];
  log::info("the record to beat is a ", target.name, " of ", goal.record_, ", in the training row ",
            chem::to_string(best.formula));
  return goal;
}

double Improvement::log_expected(const Predictions& predictions, size_t row) const {
  const Prediction& prediction = predictions.at(target_).at(row);
  if (is_yes_no_) return std::log(sign_ > 0 ? prediction.value : 1 - prediction.value);
  return log_expected_excess(sign_ * (prediction.value - record_), prediction.deviation);
}

}  // namespace keel::properties
