#pragma once

#include "tasks/forecaster/config.hpp"
#include "train/task.hpp"

namespace keel::tasks::forecast {

/// How a family of models learns from windows of series. Their batch is that of ForecasterTask.
class Objective {
 public:
  virtual ~Objective() = default;

  /// The rows of a window that follow its history, and the config key that says so.
  [[nodiscard]] virtual std::pair<int64_t, const char*> ahead() const = 0;
  /// How many real rows a training window needs. The rest of its `history` may be padding.
  [[nodiscard]] virtual int64_t fewest_rows(int64_t history) const = 0;
  /// Adds its own fields, and `counted`, which marks the values that the loss is over.
  virtual void prepare(nn::Batch& batch) const = 0;

  struct Result {
    at::Tensor losses;   ///< [rows, series, ...]
    at::Tensor counted;  ///< Of that shape.
    at::Tensor errors;   ///< The same, absolute and in units of `deviations`.
    at::Tensor deviations;
  };
  /// With `as_forecast`, only of the rows that have the whole history before them.
  [[nodiscard]] virtual Result forward(const nn::Batch& batch, bool as_forecast, const nn::Pass& pass) const = 0;
};

/// The likelihood of every patch, given those before.
std::unique_ptr<Objective> objective_of(const forecasting::Toto& model);
/// The pinball loss of the `horizon` rows after the history.
std::unique_ptr<Objective> objective_of(const forecasting::Chronos& model, int64_t horizon, c10::Device device);

}  // namespace keel::tasks::forecast
