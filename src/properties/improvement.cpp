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
  goal.sign = direction.maximize ? 1 : -1;
  goal.target = direction.maximize ? run.target_named(*direction.maximize, "--maximize")
                                   : run.target_named(*direction.minimize, "--minimize");
  const chem::Target& target = run.table.targets[goal.target];
  chem::Rows rows = run.seen.rows;
  std::erase_if(rows, [&](const chem::Row& row) { return !row.value(goal.target); });
  for (const chem::Row& row : rows) goal.measured.insert(chem::experiment_key(row));
  goal.is_yes_no = target.is_yes_no;
  if (target.is_yes_no) return goal;
  const chem::Row best = std::ranges::max(rows, {}, [&](const chem::Row& row) {
    return std::pair(!eligible || eligible(row.formula), goal.sign * row.values[goal.target]);
  });
  goal.record = best.values[goal.target];
  log::info("the record to beat is a ", target.name, " of ", goal.record, ", in the row ",
            chem::to_string(best.formula));
  return goal;
}

double Improvement::log_expected(const Predictions& predictions, size_t index) const {
  const Prediction& prediction = predictions.at(target).at(index);
  if (is_yes_no) return std::log(sign > 0 ? prediction.value : 1 - prediction.value);
  const double of_amount = log_expected_excess(sign * (prediction.amount - record), prediction.deviation);
  if (prediction.above_zero == 1) return of_amount;
  const double of_zero = (1 - prediction.above_zero) * std::max(-sign * record, 0.0);
  return of_zero > 0 ? std::log(of_zero + prediction.above_zero * std::exp(of_amount))
                     : std::log(prediction.reported) + of_amount;
}

}  // namespace keel::properties
