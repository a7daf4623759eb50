#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace keel::guards {

/// A step's loss, with what a task knows about its scale.
struct LossReading {
  double loss = 0;
  /// The loss under the weights that its terms will have in the end. A rising weight is no divergence.
  double settled = loss;
  /// The loss of a model that knows nothing, which gives the scale for a run that starts from trained weights.
  std::optional<double> untrained;
  /// How many steps it takes to know the level that the run starts at.
  int64_t steps_to_level = 1;
};

/// One small batch may happen to be easy or hard, so a level takes a number of rows.
int64_t steps_to_level(int64_t rows_per_step);

/// By more than the jolt that a new optimizer gives to trained weights.
bool is_clearly_worse(double loss, double other);

/// The guard `divergence`: a cumulative sum (CUSUM) of how far the loss lies above the best level that it has reached.
/// It runs on the host, costs the device nothing, and is stored in checkpoints. docs/divergence.md has the method.
struct LossTrend {
  /// Whether the weights that gave this loss are healthy.
  [[nodiscard]] bool is_healthy(const LossReading& reading) const;
  /// Whether the loss is past the tolerance.
  [[nodiscard]] bool is_too_high(const LossReading& reading) const;

  /// The loss of a skipped step counts against the run, but moves no average.
  void observe(const LossReading& reading, bool applied);

  /// With a learning rate that is far too high, it takes less to tell.
  [[nodiscard]] bool has_diverged(bool rate_is_far_too_high = false) const;
  [[nodiscard]] bool is_worse_than_at_first() const;

  int64_t count = 0;
  double first = 0;    ///< The level of the settled loss in the first steps.
  double level = 0;    ///< Moving average of the loss.
  double settled = 0;  ///< Moving average of the settled loss.
  double best = 0;     ///< The lowest that `settled` has been.
  double noise = 0;    ///< Mean distance of the loss from `level`.
  double excess = 0;   ///< The cumulative sum, in tolerances.

 private:
  void find_first_level(const LossReading& reading);
  [[nodiscard]] double tolerance(const LossReading& reading) const;
};

}  // namespace keel::guards
