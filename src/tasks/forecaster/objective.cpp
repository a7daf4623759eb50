#include "tasks/forecaster/objective.hpp"

#include <ATen/ATen.h>

#include "models/forecasting/quantiles.hpp"

namespace keel::tasks::forecast {
namespace {

/// In deviations. After a nearly constant start, a step could otherwise overflow fp32 when squared.
constexpr double kLargestTarget = 1e6;

class NextPatches final : public Objective {
 public:
  explicit NextPatches(const forecasting::Toto& model) : model_(model), patch_(model.config().patch) {}

  [[nodiscard]] std::pair<int64_t, const char*> ahead() const override { return {patch_, "model.patch"}; }

  // Only a model that is told what is missing learns from padded windows.
  [[nodiscard]] int64_t fewest_rows(int64_t history) const override {
    return patch_ + (model_.config().scaling == forecasting::Scaling::relative ? 2 : history);
  }

  void prepare(nn::Batch& batch) const override {
    const auto patches = [&](const at::Tensor& x) { return x.flatten(0, 1).unflatten(1, {-1, patch_}); };
    const auto by_row = [&](const at::Tensor& x) { return x.unflatten(0, {batch.rows, -1}); };
    const at::Tensor values = patches(batch.at("values"));
    const at::Tensor past = values.slice(1, 0, -1);
    const at::Tensor past_observed = patches(batch.at("observed")).slice(1, 0, -1);
    const auto [inputs, mean, deviation] =
        model_.scale(past, past_observed, forecasting::Moments::of(past, past_observed));
    const at::Tensor wanted = patches(batch.at("observed") & batch.at("in_part").unsqueeze(1)).slice(1, 1);
    const at::Tensor counted = wanted & (deviation != 0) & (past_observed.sum(2, true).cumsum(1) > 0);
    const at::Tensor targets = at::where(counted, (values.slice(1, 1) - mean) / deviation, 0);
    batch["inputs"] = by_row(inputs);
    batch["targets"] = by_row(targets.clamp(-kLargestTarget, kLargestTarget).to(at::kFloat));
    batch["counted"] = by_row(counted);
    batch["deviations"] = by_row(deviation);
  }

  [[nodiscard]] Result forward(const nn::Batch& batch, bool as_forecast, const nn::Pass& pass) const override {
    const at::Tensor& inputs = batch.at("inputs");
    const auto last = [&](const at::Tensor& x) { return x.slice(2, as_forecast ? -1 : 0); };
    const at::Tensor states = model_.blocks()(model_.embed(inputs, pass), {batch.rows, inputs.size(1)}, nullptr, pass);
    const forecasting::StudentTMixture mixture =
        model_.predict(last(states.unflatten(0, inputs.sizes().slice(0, 3))), pass);
    const at::Tensor targets = last(batch.at("targets"));
    const at::Tensor losses = -mixture.log_density(targets);
    const at::NoGradGuard no_gradients;
    return {losses, last(batch.at("counted")), (mixture.mean() - targets).abs(), last(batch.at("deviations"))};
  }

 private:
  const forecasting::Toto& model_;
  int64_t patch_;
};

class NextQuantiles final : public Objective {
 public:
  NextQuantiles(const forecasting::Chronos& model, int64_t horizon, c10::Device device)
      : model_(model),
        horizon_(horizon),
        levels_(at::tensor(model.levels()).to(device, at::kFloat)),
        to_median_(forecasting::interpolation(model.levels(), {0.5}).flatten().to(device, at::kFloat)) {}

  [[nodiscard]] std::pair<int64_t, const char*> ahead() const override { return {horizon_, "data.horizon"}; }
  [[nodiscard]] int64_t fewest_rows(int64_t history) const override { return horizon_ + std::min(history, horizon_); }

  void prepare(nn::Batch& batch) const override {
    const at::Tensor values = batch.at("values");
    const at::Tensor observed = batch.at("observed");
    const at::Tensor past = observed.slice(2, 0, -horizon_);
    const at::Tensor next = observed.slice(2, -horizon_);
    const auto scale = forecasting::ChronosScale::of(values.slice(2, 0, -horizon_), past);
    batch["given"] = at::cat({past, next & batch.at("is_known").unsqueeze(2)}, 2);
    batch["inputs"] = scale.scaled(values, batch.at("given"));
    batch["counted"] =
        next & batch.at("in_part").slice(1, -horizon_).unsqueeze(1) & batch.at("is_target").unsqueeze(2) & scale.varies;
    batch["targets"] = scale.scaled(values.slice(2, -horizon_), batch.at("counted"));
    batch["deviations"] = scale.deviation;
  }

  [[nodiscard]] Result forward(const nn::Batch& batch, bool /*as_forecast*/, const nn::Pass& pass) const override {
    const at::Tensor quantiles = model_(batch.at("inputs"), batch.at("given"), horizon_, pass);
    const at::Tensor& targets = batch.at("targets");
    const at::Tensor losses = 2 * forecasting::pinball_loss(targets.unsqueeze(3) - quantiles, levels_).mean(3);
    const at::NoGradGuard no_gradients;
    return {losses, batch.at("counted"), ((quantiles * to_median_).sum(3).sinh() - targets.sinh()).abs(),
            batch.at("deviations")};
  }

 private:
  const forecasting::Chronos& model_;
  int64_t horizon_;
  at::Tensor levels_;
  at::Tensor to_median_;
};

}  // namespace

std::unique_ptr<Objective> objective_of(const forecasting::Toto& model) { return std::make_unique<NextPatches>(model); }

std::unique_ptr<Objective> objective_of(const forecasting::Chronos& model, int64_t horizon, c10::Device device) {
  return std::make_unique<NextQuantiles>(model, horizon, device);
}

}  // namespace keel::tasks::forecast
