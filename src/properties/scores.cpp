#include "properties/scores.hpp"

#include "core/log.hpp"

namespace keel::properties {

double roc_auc(const std::vector<double>& scores, const std::vector<double>& labels) {
  std::map<double, std::array<double, 2>> counts;  // Of no and of yes, by score.
  for (size_t i = 0; i < scores.size(); ++i) ++counts[scores[i]].at(labels.at(i) > 0 ? 1 : 0);
  double lower_noes = 0;
  double yeses = 0;
  double wins = 0;
  for (const auto& [value, count] : counts) {
    wins += count[1] * (lower_noes + count[0] / 2);
    lower_noes += count[0];
    yeses += count[1];
  }
  return wins / (lower_noes * yeses);
}

double balanced_accuracy(const std::vector<double>& probabilities, const std::vector<double>& labels,
                         double threshold) {
  std::array<double, 2> rows{};  // Of no and of yes.
  std::array<double, 2> right{};
  for (size_t i = 0; i < labels.size(); ++i) {
    const size_t label = labels[i] > 0 ? 1 : 0;
    ++rows.at(label);
    right.at(label) += (probabilities.at(i) > threshold) == (label == 1) ? 1 : 0;
  }
  return (right[0] / rows[0] + right[1] / rows[1]) / 2;
}

run::Metrics score(const TrainedPredictor& run, size_t target, const chem::Rows& rows, const Predictions& predictions) {
  std::vector<double> learned = run.learned_values(target);
  std::ranges::sort(learned);
  const double median = learned.empty() ? NAN : learned[learned.size() / 2];
  std::vector<double> predicted;
  std::vector<double> measured;
  run::Totals totals;
  for (size_t i = 0; i < rows.size(); ++i) {
    const std::optional<double> value = rows[i].value(target);
    if (!value) continue;
    const Prediction& prediction = predictions.at(target).at(i);
    predicted.push_back(prediction.value);
    measured.push_back(*value);
    const double error = std::abs(prediction.value - *value);
    totals.add("errors", {error, error * error, error < 0.5 ? 1.0 : 0.0, std::abs(median - *value)});
    if (const auto& interval = prediction.interval)
      totals.add("intervals", {interval->holds(*value) ? 1.0 : 0.0, interval->high - interval->low});
  }
  run::Metrics metrics;
  metrics.set("rows", std::ssize(measured));
  if (measured.empty()) return metrics;
  const auto mean = [&](const char* name, size_t i) {
    return totals.all(name)[i] / static_cast<double>(measured.size());
  };
  if (run.table.targets.at(target).is_yes_no) {
    // Where probabilities are right, the balanced accuracy is highest if their threshold is the share of yes.
    const double share = static_cast<double>(std::ranges::count(learned, 1.0)) / static_cast<double>(learned.size());
    return metrics.set("roc_auc", roc_auc(predicted, measured))
        .set("accuracy", mean("errors", 2))
        .set("balanced_accuracy", balanced_accuracy(predicted, measured, share))
        .set("baseline_accuracy", 1 - mean("errors", 3));
  }
  metrics.set("mae", mean("errors", 0)).set("rmse", std::sqrt(mean("errors", 1)));
  if (totals.has("intervals"))
    metrics.set("coverage", mean("intervals", 0)).set("interval_width", mean("intervals", 1));
  return metrics.set("baseline_mae", mean("errors", 3));
}

run::Metrics held_out_metrics(const commands::TrainedModel& trained, train::Split split) {
  const chem::Rows& rows = dynamic_cast<const FormulaTask&>(*trained.job.task).part(split);
  if (std::ranges::none_of(rows, &chem::Row::has_any_value)) return {};
  std::optional<TrainedPredictor> run;
  try {
    run.emplace(trained);
  } catch (const InputError& error) {
    log::warning("the interval is not measured: ", error.what());
    return {};
  }
  const Predictions predictions = run->predict(rows);
  run::Metrics metrics;
  for (size_t target = 0; target < predictions.size(); ++target) {
    const run::Metrics scores = score(*run, target, rows, predictions);
    for (const char* name : {"roc_auc", "balanced_accuracy", "coverage", "interval_width"}) {
      if (const double value = scores.number(name); !std::isnan(value))
        metrics.set(concat(run->table.targets[target].name, "_", name), value);
    }
  }
  return metrics;
}

}  // namespace keel::properties
