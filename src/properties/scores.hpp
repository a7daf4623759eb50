#pragma once

#include "properties/trained_predictor.hpp"

namespace keel::properties {

/// The chance that a random yes is scored above a random no, with ties as half. NaN unless there are both.
double roc_auc(const std::vector<double>& scores, const std::vector<double>& labels);

/// The mean of the shares of yes and of no that get the right answer, if yes is said above the `threshold`. NaN unless
/// there are both.
double balanced_accuracy(const std::vector<double>& probabilities, const std::vector<double>& labels, double threshold);

/// Over the rows that have a value for `target`: `rows`, and then `roc_auc`, `accuracy` and `balanced_accuracy` for yes
/// and no, or else `mae` and `rmse`, and `coverage` and `interval_width` if there are intervals. Then
/// `baseline_accuracy` or `baseline_mae`, of always saying the median of the learned rows.
run::Metrics score(const TrainedPredictor& run, size_t target, const chem::Rows& rows, const Predictions& predictions);

/// For TaskSpec::test_metrics: what evaluation cannot sum up batch by batch, each figure after its target's name.
run::Metrics held_out_metrics(const commands::TrainedModel& trained, train::Split split);

}  // namespace keel::properties
