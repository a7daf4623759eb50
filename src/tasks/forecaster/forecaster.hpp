#pragma once

#include <set>

#include "commands/job.hpp"
#include "tasks/forecaster/baselines.hpp"
#include "tasks/forecaster/blend.hpp"
#include "tasks/forecaster/task.hpp"

namespace keel::tasks::forecast {

/// A run's model, or a published one.
class LoadedModel {
 public:
  LoadedModel(const Request& request, const RuntimeOptions& options);

  [[nodiscard]] const commands::Job& job() const { return trained_ ? trained_->job : *published_; }
  [[nodiscard]] const ForecasterTask& task() const;
  [[nodiscard]] int64_t step() const { return trained_ ? trained_->step : 0; }
  /// A pretrained model forecasts as its makers' does, unless the user asks for a blend.
  [[nodiscard]] bool blends(const SampleOptions& sampling) const;
  /// For each timeline, the row after the last that the checkpoint has learned.
  [[nodiscard]] std::vector<int64_t> ends_of_training(const series::Table& table) const;
  /// Replaces the best checkpoint's weights by those that have learned all rows, if the run has them.
  void take_final_weights() const;

 private:
  std::optional<commands::TrainedModel> trained_;
  std::optional<commands::Job> published_;
  bool is_best_;
};

/// A model together with the simple methods, which are fitted on some rows of a table.
class Forecaster {
 public:
  /// `season` is 0 for the calendars'.
  Forecaster(const LoadedModel& model, const Dataset& data, const SampleOptions& sampling, const FittedRows& rows,
             int64_t season, bool with_baselines);

  /// For each group, from forecasts within its timeline's `rows`. A blend is renewed as rows of its timeline's `walk`
  /// become known. The model's errors say nothing where it has `learned` the rows, so it gets no share there.
  [[nodiscard]] std::vector<Blend> blends(const std::vector<RowRange>& rows, const std::vector<RowRange>& walk,
                                          const std::set<int64_t>& learned = {}) const;

  /// Through the `blends`, if there are any. Nothing is below 0 for a series that has never been.
  void forecast(std::span<const Origin> origins, const std::vector<Blend>& blends, const TakeForecasts& take) const;

  [[nodiscard]] const std::vector<int64_t>& seasons() const { return seasons_; }
  [[nodiscard]] const Baselines& baselines() const { return *baselines_; }

 private:
  void sample(const SampleOptions& sampling, std::span<const Origin> origins, const char* what,
              const TakeForecasts& take) const;

  const LoadedModel& model_;
  const Dataset& data_;
  SampleOptions sampling_;
  std::vector<int64_t> seasons_;
  Effects effects_;
  std::optional<Baselines> baselines_;
};

/// What the `blends` do, in a sentence.
std::string describe(const std::vector<Blend>& blends);

}  // namespace keel::tasks::forecast
