#include "tasks/forecaster/forecaster.hpp"

#include <ATen/ATen.h>

#include "core/progress_bar.hpp"

namespace keel::tasks::forecast {
namespace {

// A blend's record has about so many forecasts of one series in all, and fewer of a large pretrained model.
constexpr int64_t kRecordedSequences = 2048;
constexpr int64_t kRecordedOfQuantiles = 128;
constexpr int64_t kFewestRecordedOrigins = 4;
constexpr int64_t kMostRecordedOrigins = 512;
constexpr int64_t kMostRecordedSteps = 1 << 20;  // Of one group.
constexpr int64_t kRecordedPaths = 64;
constexpr int64_t kMostRenewals = 16;

Forecasts joined(const std::vector<Forecasts>& parts) {
  const auto all = [&](at::Tensor Forecasts::* field, int64_t axis) {
    ops::Tensors pieces;
    for (const Forecasts& part : parts) pieces.push_back(part.*field);
    return at::cat(pieces, axis);
  };
  return {parts[0].group, all(&Forecasts::origins, 0), all(&Forecasts::mean, 0), all(&Forecasts::quantiles, 1),
          all(&Forecasts::simple, 1)};
}

}  // namespace

Forecaster::Forecaster(const LoadedModel& model, const Dataset& data, const SampleOptions& sampling,
                       const FittedRows& rows, int64_t season, bool with_baselines)
    : model_(model),
      data_(data),
      sampling_(sampling),
      seasons_(seasons_of(data.table, rows.learned(data.table), season)) {
  if (with_baselines || model.task().model().samples_paths()) effects_ = {data, rows.learned(data.table), seasons_};
  if (with_baselines) baselines_.emplace(data, effects_, rows, seasons_, sampling.horizon);
}

void Forecaster::sample(const SampleOptions& sampling, std::span<const Origin> origins, const char* what,
                        const TakeForecasts& take) const {
  int64_t total = 0;
  for (const Origin& origin : origins) total += std::ssize(data_.groups[origin.group].targets);
  ProgressBar bar(what, total);
  int64_t done = 0;
  Sampler(model_.task().model(), model_.job().runtime, sampling)
      .forecast(data_, effects_, origins, [&](Forecasts found) {
        if (baselines_)
          found.simple = (*baselines_)(data_.groups[found.group], found.origins).slice(3, 0, sampling.horizon);
        done += found.mean.size(0) * found.mean.size(1);
        ProgressBar::hide();
        take(std::move(found));
        bar.show(done);
      });
}

std::vector<Blend> Forecaster::blends(const std::vector<RowRange>& rows, const std::vector<RowRange>& walk,
                                      const std::set<int64_t>& learned) const {
  const int64_t horizon = std::clamp<int64_t>(std::ranges::max(rows, {}, &RowRange::size).size(), 1, sampling_.horizon);
  const int64_t budget = model_.task().model().samples_paths() ? kRecordedSequences : kRecordedOfQuantiles;
  const int64_t wanted = std::clamp(budget / data_.target_count, kFewestRecordedOrigins, kMostRecordedOrigins);
  std::vector<Origin> origins;
  std::vector<int64_t> last_origins;
  for (int64_t index = 0; index < std::ssize(data_.groups); ++index) {
    const Group& group = data_.groups[index];
    const RowRange range{std::max(rows[group.timeline].begin, group.first + 1), rows[group.timeline].end};
    const int64_t count = std::clamp<int64_t>(kMostRecordedSteps / (horizon * std::ssize(group.targets)), 1, wanted);
    const int64_t stride =
        (std::max<int64_t>(range.size() - 1, 0) / count + 1) | 1;  // Odd, to meet every hour of the day.
    origins.push_back({index, range.begin});
    while (origins.back().row + stride < range.end) origins.push_back({index, origins.back().row + stride});
    last_origins.push_back(origins.back().row);
  }

  SampleOptions sampling = sampling_;
  sampling.paths = std::min(sampling.paths, kRecordedPaths);
  sampling.horizon = horizon;
  sampling.levels.clear();
  std::vector<Blend> found;
  std::vector<Forecasts> parts;
  sample(sampling, origins, "past forecasts, to calibrate", [&](Forecasts part) {
    const bool is_last = part.origins[-1].item<int64_t>() == last_origins[part.group];
    parts.push_back(std::move(part));
    if (!is_last) return;
    const Forecasts record = joined(std::exchange(parts, {}));
    const Group& group = data_.groups[record.group];
    const RowRange renewed = walk[group.timeline];
    const int64_t every = renewed.size() / std::min(kMostRenewals, wanted) + 1;
    std::vector<int64_t> starts{renewed.begin};
    while (starts.back() + every < renewed.end) starts.push_back(starts.back() + every);
    found.emplace_back(record, data_.cells(record.origins + horizon, group.target_indices(), horizon),
                       data_.floors(group, record.origins), starts, !learned.contains(group.timeline));
  });
  return found;
}

void Forecaster::forecast(std::span<const Origin> origins, const std::vector<Blend>& blends,
                          const TakeForecasts& take) const {
  sample(sampling_, origins, "forecasts", [&](Forecasts found) {
    if (!sampling_.deterministic_path) {
      const at::Tensor floors = data_.floors(data_.groups[found.group], found.origins);
      if (!blends.empty()) blends[found.group].apply(found, floors);
      found.mean = at::maximum(found.mean, floors);
      found.quantiles = at::maximum(found.quantiles, floors);
    }
    take(std::move(found));
  });
}

std::string describe(const std::vector<Blend>& blends) {
  ops::Tensors shares;
  ops::Tensors stretches;
  for (const Blend& blend : blends) {
    shares.push_back(blend.shares());
    stretches.push_back(blend.stretch());
  }
  const at::Tensor mean = at::cat(shares, 1).mean(1);
  Strings parts;
  for (int64_t i = 0; i < mean.size(0); ++i) {
    if (const auto share = mean[i].item<double>(); share >= 0.005)
      parts.push_back(concat(fixed(100 * share, 0), "% ", i == 0 ? "the network" : kBaselineNames.at(i - 1)));
  }
  return concat("Going by past errors, the forecast blends ", join(parts, ", "), ", and its intervals are ",
                fixed(at::cat(stretches).median().item<double>(), 2), " times as wide as the network's.");
}

}  // namespace keel::tasks::forecast
