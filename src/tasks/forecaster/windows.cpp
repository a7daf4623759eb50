#include "tasks/forecaster/windows.hpp"

#include <ATen/ATen.h>

#include "core/random.hpp"

namespace keel::tasks::forecast {
namespace {

constexpr int64_t kEvaluatedOrigins = 512;
// Windows of one series in all. Validation is frequent, and a pretrained model large.
constexpr int64_t kEvaluatedSequences = 4096;
constexpr int64_t kEvaluatedOfChronos = 64;

}  // namespace

Windows::Windows(const Dataset& data, std::vector<Parts> parts, const ForecasterConfig& config,
                 const forecasting::Model& model, const Objective& objective)
    : data_(data),
      parts_(std::move(parts)),
      model_(model),
      ahead_(objective.ahead().first),
      history_(model.history_rows(longest().train.size() / 2, ahead_)) {
  std::vector<double> deviations(data.table.series.size());
  int64_t windows = 0;
  for (const Group& group : data.groups) {
    const RowRange train = parts_[group.timeline].train;
    for (const int64_t i : group.targets) deviations[i] = data.deviation(i, train);
    most_targets_ = std::max(most_targets_, std::ssize(group.targets));
    const int64_t rows = train.end - group.first;
    if (rows >= ahead_ + 2) windows += std::max<int64_t>(rows - objective.fewest_rows(history_), 0) + 1;
    cumulated_.push_back(windows);
  }
  deviations_ = at::tensor(deviations);
  trained_targets_ = std::min(most_targets_, config.data.series_per_window);
  for (const train::Split split : {train::Split::val, train::Split::test})
    evaluated_.at(static_cast<size_t>(split)) = origins_in(split, config);
}

const Parts& Windows::longest() const {
  return *std::ranges::max_element(parts_, {}, [](const Parts& one) { return one.train.size(); });
}

bool Windows::varies() const { return cumulated_.back() > 0 && (deviations_ > 0).any().item<bool>(); }

std::vector<Origin> Windows::origins_in(train::Split split, const ForecasterConfig& config) const {
  const int64_t budget = config.data.table.one_calendar ? INT64_MAX
                         : config.chronos               ? kEvaluatedOfChronos
                                                        : kEvaluatedSequences;
  const int64_t wanted = std::clamp<int64_t>(budget / data_.target_count, 4, kEvaluatedOrigins);
  std::vector<Origin> origins;
  for (int64_t group = 0; group < std::ssize(data_.groups); group += (wanted * data_.target_count - 1) / budget + 1) {
    const RowRange part = parts_[data_.groups[group].timeline][split];
    // The stride is odd, so that the windows meet every hour of the day.
    for (int64_t row = part.begin; row < part.end; row += part.size() / wanted | 1) origins.push_back({group, row});
  }
  return origins;
}

nn::Batch Windows::batch_of(std::span<const Origin> origins, int64_t history, train::Split split, int64_t targets,
                            std::span<const uint64_t> seeds) const {
  std::vector<int64_t> indices;
  std::vector<int64_t> places;  // Of each window: its end, its part's bounds, and its timeline's first row.
  for (size_t i = 0; i < origins.size(); ++i) {
    const Group& group = data_.groups[origins[i].group];
    const int64_t own = std::ssize(group.targets);
    // A smaller group repeats its series, which changes little for attention across them.
    for (int64_t k = 0; k < targets; ++k)
      indices.push_back(group.targets[own <= targets ? k % own : shuffled(k, own, seeds[i])]);
    indices.insert(indices.end(), group.series.begin() + own, group.series.end());
    const Parts& parts = parts_[group.timeline];
    places.insert(places.end(), {origins[i].row + ahead_, parts[split].begin, parts[split].end, parts.train.begin});
  }
  const at::Tensor series = at::tensor(indices).view({std::ssize(origins), -1});
  const ops::Tensors place = at::tensor(places).view({-1, 4}).unbind(1);
  const forecasting::History window = data_.windows(place[0], series, history + ahead_);
  const at::Tensor row = place[0].unsqueeze(1) + at::arange(-history - ahead_, 0);
  return {std::ssize(origins),
          {{"values", window.values},
           {"observed", window.observed},
           {"in_part", (row >= place[1].unsqueeze(1)) & (row < place[2].unsqueeze(1))},
           {"is_target", data_.has_role(series, series::Role::target)},
           {"is_known", data_.has_role(series, series::Role::known)},
           {"training_deviation", deviations_.take(series)},
           {"end", place[0] - place[3]}}};
}

nn::Batch Windows::training(uint64_t seed, int64_t first_row, int64_t rows) const {
  std::vector<Origin> origins;
  std::vector<uint64_t> seeds;
  for (int64_t row = first_row; row < first_row + rows; ++row) {
    const int64_t window = shuffled(row, cumulated_.back(), seed);
    const int64_t group = std::ranges::upper_bound(cumulated_, window) - cumulated_.begin();
    origins.push_back(
        {group, parts_[data_.groups[group].timeline].train.end - ahead_ - (cumulated_[group] - 1 - window)});
    seeds.push_back(Random({seed, static_cast<uint64_t>(row)}).next());
  }
  return batch_of(origins, history_, train::Split::train, trained_targets_, seeds);
}

nn::Batch Windows::evaluation(train::Split split, int64_t first, int64_t rows) const {
  return batch_of(std::span(evaluated(split)).subspan(first, rows),
                  model_.history_rows(longest()[split].begin - longest().train.begin, ahead_), split, most_targets_,
                  {});
}

}  // namespace keel::tasks::forecast
