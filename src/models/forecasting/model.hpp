#pragma once

#include <memory>

#include "platform/repeated_work.hpp"
#include "runtime/runtime.hpp"

namespace keel::forecasting {

/// The rows before each of several origins.
struct History {
  at::Tensor values;    ///< fp64 [origins, series, rows], finite even where not observed.
  at::Tensor observed;  ///< bool, of that shape.
  /// [origins, rows + horizon, 5], for a model that reads the clock: minute, hour, weekday (Monday is 0), day, month.
  at::Tensor stamps;
  /// fp64 [origins, series, horizon], for a model that reads covariates: their next values, or NaN.
  at::Tensor future;
};

struct RolloutPlan {
  bool operator==(const RolloutPlan&) const = default;

  int64_t origins = 0;
  int64_t series = 0;
  int64_t rows = 0;
  int64_t horizon = 0;
  int64_t paths = 0;
  bool is_deterministic = false;  ///< Feeds back the mean or the likeliest token, instead of a draw.
  bool use_cache = true;
};

/// The buffers and the graph with which a model continues histories of one shape. Use it without gradients, and
/// within one autocast scope, whose casts of the weights the graph goes on reading.
class Rollout {
 public:
  virtual ~Rollout() = default;

  /// fp64 [origins, series, paths, horizon]. `uniform` is [origins, paths, Model::draws()], in [0, 1).
  /// All are on the device.
  virtual at::Tensor operator()(const History& history, const at::Tensor& uniform) = 0;

 protected:
  explicit Rollout(const Runtime& runtime) : pass(runtime.pass(false)), step(runtime.uses_graphs()) {}

  nn::Pass pass;
  gpu::RepeatedWork step;
};

class Model {
 public:
  virtual ~Model() = default;

  /// How many rows it is given when `available` precede the origin. Any beyond those are padding.
  [[nodiscard]] virtual int64_t history_rows(int64_t available, int64_t horizon) const = 0;
  /// A model that has any gives its quantiles at these levels, in place of paths. It reads covariates too, and padding
  /// changes nothing for it.
  [[nodiscard]] virtual std::vector<double> levels() const { return {}; }
  [[nodiscard]] bool samples_paths() const { return levels().empty(); }
  /// The uniform numbers that one path takes.
  [[nodiscard]] virtual int64_t draws(int64_t series, int64_t horizon) const = 0;
  [[nodiscard]] virtual std::unique_ptr<Rollout> rollout(const RolloutPlan& plan, const Runtime& runtime) const = 0;
};

}  // namespace keel::forecasting
