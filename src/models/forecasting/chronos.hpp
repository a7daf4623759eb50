#pragma once

#include "core/config.hpp"
#include "models/forecasting/model.hpp"
#include "nn/stack.hpp"

namespace keel::forecasting {

struct ChronosConfig {
  static ChronosConfig read(Config& config);

  nn::BlockShape shape;  ///< A layer attends along time, and then across the series of a group.
  int64_t heads = 12;
  int64_t head_size = 64;
  double rope_base = 10'000;
  int64_t patch = 16;
  int64_t context = 8192;
  int64_t reach = 1024;       ///< The rows that one pass predicts at most; a multiple of `patch`.
  int64_t time_scale = 8192;  ///< The rows that count as 1 on the model's clock.
  std::vector<double> levels;
};

/// A series' values less their mean, in their deviations, and then through arcsinh.
struct ChronosScale {
  /// `values` are fp64 [groups, series, rows].
  static ChronosScale of(const at::Tensor& values, const at::Tensor& observed);

  /// fp32, and 0 where not `observed`.
  [[nodiscard]] at::Tensor scaled(const at::Tensor& values, const at::Tensor& observed) const;
  /// Of [groups, series, rows, levels]. A constant series stays so: the network has no unit for it.
  [[nodiscard]] at::Tensor unscaled(const at::Tensor& quantiles) const;

  at::Tensor mean;  ///< [groups, series, 1]
  at::Tensor deviation;
  at::Tensor varies;
};

/// Chronos-2 (Ansari et al., 2025): an encoder over patches of the past and of the future, which gives the quantiles of
/// the latter.
class Chronos final : public Model {
 public:
  Chronos(nn::Parameters& parameters, const ChronosConfig& config);

  /// From scaled values [groups, series, rows], of which the last `ahead` are the future, to its scaled quantiles
  /// [groups, series, ahead, levels]. In the future, only known covariates are `observed`.
  at::Tensor operator()(const at::Tensor& values, const at::Tensor& observed, int64_t ahead,
                        const nn::Pass& pass) const;

  [[nodiscard]] const ChronosConfig& config() const { return config_; }

  [[nodiscard]] int64_t history_rows(int64_t available, int64_t horizon) const override;
  [[nodiscard]] std::vector<double> levels() const override { return config_.levels; }
  [[nodiscard]] int64_t draws(int64_t /*series*/, int64_t /*horizon*/) const override { return 0; }
  [[nodiscard]] std::unique_ptr<Rollout> rollout(const RolloutPlan& plan, const Runtime& runtime) const override;

 private:
  /// Two layers beside a linear map.
  struct PatchMap {
    PatchMap(nn::Parameters& parameters, const std::string& name, int64_t inputs, int64_t inner, int64_t outputs);
    at::Tensor operator()(const at::Tensor& x, const nn::Pass& pass) const;

    nn::Linear hidden;
    nn::Linear output;
    nn::Linear residual;
  };

  /// Of `tokens` [groups, series, count, width], which see those that are `seen` [groups, series, count].
  [[nodiscard]] at::Tensor encode(const at::Tensor& tokens, const at::Tensor& seen, const nn::Pass& pass) const;

  ChronosConfig config_;
  at::Tensor separator_;  // Its second row stands between the past and the future.
  PatchMap embed_;
  nn::Stack stack_;
  PatchMap head_;
  at::Tensor frequencies_;
};

}  // namespace keel::forecasting
