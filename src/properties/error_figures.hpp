#pragma once

#include "properties/trained_predictor.hpp"

namespace keel::properties {

/// For drawErrors() of the report: each row of `split` that has a value for `target`, with its prediction, its family,
/// and the value of the nearest training row as a baseline.
Json error_points(const TrainedPredictor& run, size_t target, chem::Split split);

/// What `figures` makes of the run's last checkpoint, or the `problem` that prevents it.
Json figures_or_problem(const fs::path& run, const std::string& split, const RuntimeOptions& options,
                        Json (*figures)(const commands::TrainedModel&, chem::Split));

}  // namespace keel::properties
