#pragma once

#include "tasks/forecaster/dataset.hpp"
#include "tasks/forecaster/objective.hpp"

namespace keel::tasks::forecast {

/// The batches of a dataset. A row is a window of a group's series.
class Windows {
 public:
  Windows(const Dataset& data, std::vector<Parts> parts, const ForecasterConfig& config,
          const forecasting::Model& model, const Objective& objective);

  [[nodiscard]] const std::vector<Parts>& parts() const { return parts_; }
  [[nodiscard]] const Parts& longest() const;
  /// Whether any target varies in its training rows.
  [[nodiscard]] bool varies() const;

  [[nodiscard]] nn::Batch training(uint64_t seed, int64_t first_row, int64_t rows) const;
  [[nodiscard]] const std::vector<Origin>& evaluated(train::Split split) const {
    return evaluated_.at(static_cast<size_t>(split));
  }
  [[nodiscard]] nn::Batch evaluation(train::Split split, int64_t first, int64_t rows) const;

 private:
  [[nodiscard]] std::vector<Origin> origins_in(train::Split split, const ForecasterConfig& config) const;
  /// Each window has `history` rows before its origin, and `targets` of its group's, in a shuffled order of `seeds`.
  [[nodiscard]] nn::Batch batch_of(std::span<const Origin> origins, int64_t history, train::Split split,
                                   int64_t targets, std::span<const uint64_t> seeds) const;

  const Dataset& data_;
  std::vector<Parts> parts_;
  const forecasting::Model& model_;
  int64_t ahead_;
  int64_t history_;  // In training.
  int64_t most_targets_ = 0;
  int64_t trained_targets_;
  at::Tensor deviations_;           // Of each target's training rows.
  std::vector<int64_t> cumulated_;  // The training windows of the groups up to each.
  std::array<std::vector<Origin>, 3> evaluated_;
};

}  // namespace keel::tasks::forecast
