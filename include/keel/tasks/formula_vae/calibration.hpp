#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace keel::tasks::vae {

/// A model's Tc, and how far below and above it the model thinks that the truth may lie. In kelvin.
struct TcGuess {
  double tc = 0;
  double below = 0;  ///< Above 0, like `above`.
  double above = 0;
};

struct Interval {
  [[nodiscard]] bool holds(double value) const { return low <= value && value <= high; }

  double low = 0;
  double high = 0;
};

/// Split conformal prediction: one factor stretches the model's own ranges until they hold 90% of held-out rows.
struct Calibration {
  static constexpr int64_t kFewestRows = 9;

  /// From rows that the model was not trained on. Fewer than kFewestRows support no such interval.
  static std::optional<Calibration> fit(const std::vector<TcGuess>& guesses, const std::vector<double>& measured);

  [[nodiscard]] Interval interval(const TcGuess& guess) const;

  double stretch = 1;
};

}  // namespace keel::tasks::vae
