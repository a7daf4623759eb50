#include "tasks/forecaster/blend.hpp"

#include <ATen/ATen.h>

#include <cmath>

namespace keel::tasks::forecast {
namespace {

constexpr double kCoverage = 0.8;
constexpr double kTail = (1 - kCoverage) / 2;
/// Shares are multiples of its inverse.
constexpr int kShareSteps = 4;
/// Of the rows that a record spans by then, after which an error counts half.
constexpr double kHalfLife = 0.5;
/// How sharply the errors decide between mixtures, and how much those of other steps and of other series count.
constexpr double kSharpness = 5;
constexpr double kOtherSteps = 0.5;
constexpr double kOtherSeries = 0.3;
/// For ridge's share, in log-likelihood. It has been fitted to this horizon on all training rows, and can express the
/// other two baselines, so a few errors should not outweigh it.
constexpr double kTrustInRidge = 10;
/// The independent errors that count as much as the stretch of a wider circle: all steps, or all series. So many also
/// let a mixture go halfway from the best baseline.
constexpr double kErrorsOfACircle = 4;
/// The stretch from n independent errors is wider by this over n.
constexpr double kMargin = 0.5;
constexpr double kLeastStretch = 0.1;
constexpr double kMostStretch = 100;

/// [knots, horizon]: figures are found for the steps 1, 3, 9 and so on, and each step takes from the two nearest. Steps
/// past the `recorded` ones are like the last of those.
at::Tensor knot_weights(int64_t recorded, int64_t horizon) {
  const at::Tensor place = at::arange(1, horizon + 1, at::kDouble).clamp_max(recorded).log() / std::log(3);
  return (1 - (place - at::arange(std::ceil(place[-1].item<double>() - 1e-9) + 1).unsqueeze(1)).abs()).clamp_min(0);
}

/// [mixtures, 4]
at::Tensor mixtures(bool with_model) {
  const at::Tensor steps = at::arange(kShareSteps + 1, at::kDouble);
  const at::Tensor all = at::cartesian_prod({with_model ? steps : steps.slice(0, 0, 1), steps, steps, steps});
  return all.index({all.sum(1) == kShareSteps}) / kShareSteps;
}

/// [4, origins, targets, horizon]
at::Tensor candidates_of(const Forecasts& forecasts) {
  return at::cat({forecasts.quantiles[kMedian].unsqueeze(0), forecasts.simple});
}

/// What the errors of a record are worth at each start.
struct Evidence {
  at::Tensor is_scored;    // [origins, targets, horizon]
  at::Tensor weights;      // [starts, origins, horizon]
  at::Tensor knots;        // [knots, horizon]
  at::Tensor independent;  // [starts, targets, knots]: how many errors, as those of overlapping forecasts go together.

  /// [starts, targets, knots]
  [[nodiscard]] at::Tensor sum(const at::Tensor& x) const {
    return at::einsum("oth,soh->sth", {at::where(is_scored, x, 0), weights}).matmul(knots.t());
  }
};

Evidence evidence_of(const Forecasts& record, const at::Tensor& truth, const at::Tensor& starts) {
  const int64_t horizon = truth.size(2);
  const at::Tensor age = (starts.view({-1, 1, 1}) - record.origins.unsqueeze(1) - at::arange(horizon)).to(at::kDouble);
  const at::Tensor span = (starts - record.origins[0]).clamp_min(1).view({-1, 1, 1});
  Evidence found{~(truth + record.mean).isnan(), at::where(age > 0, at::exp2(-age / (kHalfLife * span)), 0),
                 knot_weights(horizon, horizon)};
  const double stride = record.origins.size(0) > 1 ? (record.origins[1] - record.origins[0]).item<double>() : 1;
  const at::Tensor of_steps = (stride / at::arange(1, horizon + 1, at::kDouble)).clamp_max(1);
  found.independent = found.sum(of_steps.expand_as(truth)) / found.knots.sum(1).clamp_min(1);
  return found;
}

/// The mean of the mixtures, each weighted by its likelihood under Laplace's distribution. A few errors can tell which
/// baseline is best, but hardly that a mixture is better still, so with few it stays near that baseline.
at::Tensor shares_of(const at::Tensor& candidates, const at::Tensor& truth, const at::Tensor& floors,
                     const Evidence& evidence, bool trusts_model) {
  const at::Tensor all = mixtures(trusts_model);
  ops::Tensors errors;
  for (const at::Tensor& shares : all.unbind())
    errors.push_back(evidence.sum((at::maximum(at::tensordot(shares, candidates, {0}, {0}), floors) - truth).abs()));
  const at::Tensor stacked = at::stack(errors);
  const at::Tensor slack = 1e-6 * stacked.mean(0);
  const at::Tensor own = -evidence.independent * ((stacked + slack) / (stacked.amin(0) + slack)).log().nan_to_num(0);
  const at::Tensor of_series = own.mean(3, true);
  const at::Tensor likelihood = kSharpness * (own + kOtherSteps * of_series + kOtherSeries * of_series.mean(2, true)) +
                                kTrustInRidge * all.select(1, -1).view({-1, 1, 1, 1});
  const auto mean_of = [&](const at::Tensor& chosen) {
    return at::einsum("mstk,mc->sctk", {likelihood.index({chosen}).softmax(0), all.index({chosen})});
  };
  const at::Tensor count = at::lerp(evidence.independent, evidence.independent.sum(1, true), kOtherSeries).unsqueeze(1);
  const at::Tensor shares =
      at::lerp(mean_of(all.slice(1, 1).amax(1) == 1), mean_of(all.sum(1) > 0), count / (count + kErrorsOfACircle));
  // With nothing to go by, the model stands alone.
  return at::where(evidence.independent.sum({1, 2}).view({-1, 1, 1, 1}) > 0, shares,
                   at::eye(4, at::kDouble)[0].view({4, 1, 1}));
}

/// [targets, knots], at one start. `needed` is the stretch with which each interval would just have held the truth.
/// One of no width says nothing.
at::Tensor stretch_of(const at::Tensor& needed, double coverage, const Evidence& evidence, int64_t start) {
  const auto by_target = [](const at::Tensor& x) { return x.transpose(0, 1).flatten(1); };
  const auto [sorted, order] = by_target(needed.nan_to_num(1, 1).clamp(kLeastStretch, kMostStretch).log()).sort(1);
  const auto quantile = [&](const at::Tensor& of_steps) {
    const at::Tensor cumulated =
        by_target(evidence.is_scored * (evidence.weights[start] * of_steps).unsqueeze(1)).gather(1, order).cumsum(1);
    return sorted.gather(1, at::searchsorted(cumulated, coverage * cumulated.slice(1, -1)));
  };
  ops::Tensors by_knot;
  for (const at::Tensor& of_steps : evidence.knots.unbind()) by_knot.push_back(quantile(of_steps));
  const auto toward = [](const at::Tensor& wider, const at::Tensor& own, const at::Tensor& count) {
    return at::lerp(wider, own, count / (count + kErrorsOfACircle));
  };
  const at::Tensor counts = evidence.independent[start];
  const at::Tensor count = counts.sum(1, true);
  const at::Tensor own = quantile(at::ones({}));
  const at::Tensor of_series = toward(((own * count).sum() / count.sum()).nan_to_num(0), own, count);
  return toward(of_series, at::cat(by_knot, 1), counts).exp() * (1 + kMargin / (1 + counts));
}

}  // namespace

Blend::Blend(const Forecasts& record, const at::Tensor& truth, const at::Tensor& floors,
             const std::vector<int64_t>& starts, bool trusts_model)
    : starts_(at::tensor(starts)), horizon_(truth.size(2)) {
  const Evidence evidence = evidence_of(record, truth, starts_);
  const at::Tensor candidates = candidates_of(record);
  shares_ = shares_of(candidates, truth, floors, evidence, trusts_model);
  const at::Tensor& deciles = record.quantiles;
  // [starts, targets, 1]. Where values pile up at the floor, the two sides have nothing in common.
  const at::Tensor piled = evidence.sum((truth <= floors).to(at::kDouble)).sum(2, true) >
                           kTail * evidence.sum(at::ones_like(truth)).sum(2, true);
  ops::Tensors stretches;
  for (int64_t start = 0; start < starts_.size(0); ++start) {
    const at::Tensor error =
        truth - at::maximum((shares_[start].matmul(evidence.knots).unsqueeze(1) * candidates).sum(0), floors);
    const at::Tensor needed = (error / (at::where(error > 0, deciles[kHigh], deciles[kLow]) - deciles[kMedian])).abs();
    const at::Tensor both = stretch_of(needed, kCoverage, evidence, start);
    const at::Tensor is_piled = piled[start];
    const auto of_side = [&](const at::Tensor& is_on_it) {
      if (!is_piled.any().item<bool>()) return at::Tensor(both);
      return at::where(is_piled, stretch_of(needed.where(is_on_it, 0), 1 - kTail, evidence, start), both);
    };
    stretches.push_back(at::stack({of_side(error < 0), of_side(error > 0)}));
  }
  stretch_ = at::stack(stretches);
}

void Blend::apply(Forecasts& forecasts, const at::Tensor& floors) const {
  const at::Tensor start = at::searchsorted(starts_, forecasts.origins, false, true) - 1;
  const at::Tensor knots = knot_weights(horizon_, forecasts.mean.size(2));
  const at::Tensor shares = shares_.index_select(0, start).matmul(knots).transpose(0, 1);
  const at::Tensor median = forecasts.quantiles[kMedian];
  const at::Tensor mixed = (shares * candidates_of(forecasts)).sum(0);
  forecasts.mean = mixed + shares[0] * (forecasts.mean - median);
  const ops::Tensors sides = stretch_.index_select(0, start).matmul(knots).unbind(1);
  const at::Tensor offsets = forecasts.quantiles - median;
  forecasts.quantiles = at::maximum(mixed, floors) + at::where(offsets < 0, sides[0], sides[1]) * offsets;
}

at::Tensor Blend::shares() const { return shares_[-1].matmul(knot_weights(horizon_, horizon_)).mean(2); }

at::Tensor Blend::stretch() const { return stretch_[-1][1].matmul(knot_weights(horizon_, horizon_)).mean(1); }

}  // namespace keel::tasks::forecast
