#pragma once

#include "properties/trained_predictor.hpp"

namespace keel::properties {

/// Whether each row lies farther from the nearest training row with a value than 99% of the validation rows do. The
/// distance is that of the standardized Magpie features, so a chemically similar element is near.
/// A condition that lies well outside those of the training rows is far too.
std::vector<bool> far_from_training(const TrainedPredictor& run, std::span<const chem::Row> rows);

}  // namespace keel::properties
