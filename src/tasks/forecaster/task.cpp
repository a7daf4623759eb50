#include "tasks/forecaster/task.hpp"

#include <ATen/ATen.h>

#include "commands/job.hpp"
#include "core/log.hpp"
#include "core/process.hpp"
#include "core/random.hpp"

namespace keel::tasks::forecast {
namespace {

constexpr int64_t kEvaluatedWindows = 512;
/// In deviations. After a nearly constant start, a step could otherwise overflow fp32 when squared.
constexpr double kLargestTarget = 1e6;

/// Odd, so that the windows meet every hour of the day.
int64_t evaluation_stride(RowRange part) { return part.size() / kEvaluatedWindows | 1; }

}  // namespace

ForecasterTask::ForecasterTask(const ForecasterConfig& config, nn::Parameters parameters)
    : Task(std::move(parameters)), config_(config), is_synthetic_(config.data.path.empty()) {
  if (config.toto) toto_.emplace(parameters_, *config.toto);
  if (config.kronos) kronos_.emplace(parameters_, *config.kronos);
}

const forecasting::Model& ForecasterTask::model() const {
  if (toto_) return *toto_;
  return *kronos_;
}

std::vector<train::Fault> ForecasterTask::faults() const {
  return {{"nan-value", [](nn::Batch& batch) { batch.at("values")[0].fill_(NAN); }}};
}

void ForecasterTask::use_data(const fs::path& file, bool by_split) {
  require(toto_.has_value(), "keel forecasts with Kronos, but does not train it. To measure it, use keel backtest");
  const series::Table& table = data_.emplace(Dataset::read(config_, file)).table;
  if (by_split) {
    parts_ = Parts::of(table, config_.data);
    log::info("by time, ", with_commas(parts_.train.size()), " rows train, ", with_commas(parts_.val.size()),
              " validate and ", with_commas(parts_.test.size()), " test");
  } else {
    const RowRange predicted{std::min(config_.toto->context, table.rows() / 2), table.rows()};
    parts_ = {{0, table.rows()}, predicted, predicted};
  }
  deviations_ = data_->deviations(parts_.train);
}

std::string ForecasterTask::load_data() {
  use_data({}, true);
  const std::string& source = data_->table.source;
  const int64_t patch = config_.toto->patch;
  require(parts_.train.size() >= patch + 2, source, " has ", parts_.train.size(),
          " training rows, and needs at least two more than model.patch, which is ", patch,
          "; lower that, or add rows");
  require((deviations_ > 0).any().item<bool>(), source,
          ": no series varies in the training rows, so there is nothing to learn");
  require(data_->observed.slice(1, parts_.val.begin, parts_.val.end).any().item<bool>(), source,
          ": every value of the validation rows is missing; change data.val_size or data.test_size");
  return data_->table.fingerprint();
}

void ForecasterTask::load_evaluation_data(const fs::path& file, bool by_split) {
  is_synthetic_ = false;
  use_data(file, by_split);
}

void ForecasterTask::start_from(const std::optional<fs::path>& run) {
  inherited_ = run ? trained_rows_of(*run) : std::vector<series::TrainedRows>();
}

void ForecasterTask::write_files(const fs::path& folder) const {
  const series::Table& table = data_->table;
  std::vector<series::TrainedRows> tables = inherited_.value_or(std::vector<series::TrainedRows>());
  if (!inherited_ && fs::exists(folder / kTrainedRows)) {
    tables = series::read_trained_rows(folder / kTrainedRows);
    tables.erase(tables.begin());
  }
  tables.insert(tables.begin(), series::TrainedRows::of(table, parts_.train.end));
  series::write_trained_rows(folder / kTrainedRows, tables);
  if (!is_synthetic_) return;
  std::string csv = concat("time,", join(table.names, ","), "\n");
  for (int64_t row = 0; row < table.rows(); ++row) {
    csv += table.calendar.clock().text(table.times[row]);
    for (size_t i = row; i < table.values.size(); i += table.rows()) csv += "," + shortest(table.values[i]);
    csv += "\n";
  }
  write_file(folder / kSyntheticTable, csv);
}

commands::ModelChoice for_forecasting(commands::ModelChoice choice) {
  Config stored = commands::stored_config(run::RunFolder(choice.run).path(), {});
  if (!train::TrainConfig::read(stored).precision)
    choice.overrides = Strings{"train.precision=fp32"} + choice.overrides;
  return choice;
}

std::vector<series::TrainedRows> trained_rows_of(const fs::path& run) {
  if (!fs::exists(run / kTrainedRows)) return {};  // An import has none.
  std::vector<series::TrainedRows> tables = series::read_trained_rows(run / kTrainedRows);
  if (tables[0].stride > 0) return tables;
  // Version 1 of the file has only names and a time. The run's table may still have the rows themselves.
  try {
    Config config = commands::stored_config(run, {});
    const DataConfig data = ForecasterConfig::read(config).data;
    const series::Table table = series::read_table(data.path.empty() ? run / kSyntheticTable : data.path, data.table);
    const auto last = std::ranges::find(table.times, tables[0].until, &series::Time::instant);
    if (last != table.times.end()) tables.push_back(series::TrainedRows::of(table, last - table.times.begin() + 1));
  } catch (const InputError& error) {
    log::warning("the series that trained ", run.string(), " are known by their names alone: ", error.what());
  }
  return tables;
}

nn::Batch ForecasterTask::window_batch(const at::Tensor& ends, const at::Tensor& series, int64_t history,
                                       RowRange part) const {
  const int64_t length = history + config_.toto->patch;
  const forecasting::History window = data_->windows(ends, series, length);
  const at::Tensor row = ends.unsqueeze(1) + at::arange(-length, 0);
  return {ends.size(0),
          {{"values", window.values},
           {"observed", window.observed},
           {"in_part", (row >= part.begin) & (row < part.end)},
           {"training_deviation", deviations_.take(series)},
           {"end", ends}}};
}

nn::Batch ForecasterTask::train_batch(uint64_t seed, int64_t /*step*/, int64_t first_row, int64_t rows) const {
  const int64_t patch = config_.toto->patch;
  const int64_t end = parts_.train.end;
  const int64_t history = toto_->history_rows(end / 2, patch);
  // Only a model that is told what is missing learns from padded windows.
  const int64_t earliest =
      config_.toto->scaling == forecasting::Scaling::relative ? patch + 2 : std::min(history + patch, end);
  const int64_t all = data_->values.size(0);
  const int64_t taken = std::min(all, config_.data.series_per_window);
  std::vector<int64_t> ends;
  std::vector<int64_t> series;
  for (int64_t row = first_row; row < first_row + rows; ++row) {
    ends.push_back(earliest + shuffled(row, end - earliest + 1, seed));
    const uint64_t order = Random({seed, static_cast<uint64_t>(row)}).next();
    for (int64_t i = 0; i < taken; ++i) series.push_back(taken == all ? i : shuffled(i, all, order));
  }
  return window_batch(at::tensor(ends), at::tensor(series).view({rows, taken}), history, parts_.train);
}

int64_t ForecasterTask::evaluation_rows(train::Split split) const {
  const int64_t stride = evaluation_stride(parts_[split]);
  return (parts_[split].size() + stride - 1) / stride;
}

nn::Batch ForecasterTask::evaluation_batch(train::Split split, int64_t first, int64_t rows) const {
  const RowRange part = parts_[split];
  const int64_t patch = config_.toto->patch;
  const at::Tensor origins = part.begin + at::arange(first, first + rows) * evaluation_stride(part);
  return window_batch(origins + patch, at::arange(data_->values.size(0)).repeat({rows, 1}),
                      toto_->history_rows(part.begin, patch), part);
}

std::string ForecasterTask::locate(const nn::Batch& batch, train::Split /*split*/, guards::Location location) const {
  return concat("the window up to row ", batch.at("end")[location.row].item<int64_t>(), " in order of time, of ",
                is_synthetic_ ? "the synthetic series" : config_.data.path.string());
}

void ForecasterTask::prepare(nn::Batch& batch, guards::Checks& /*checks*/,
                             const guards::GuardConfig& /*config*/) const {
  const auto patches = [&](const at::Tensor& x) { return x.flatten(0, 1).unflatten(1, {-1, config_.toto->patch}); };
  const auto by_row = [&](const at::Tensor& x) { return x.unflatten(0, {batch.rows, -1}); };
  const at::Tensor values = patches(batch.at("values"));
  const at::Tensor observed = patches(batch.at("observed"));
  const at::Tensor past = values.slice(1, 0, -1);
  const at::Tensor past_observed = observed.slice(1, 0, -1);
  const auto [inputs, mean, deviation] =
      toto_->scale(past, past_observed, forecasting::Moments::of(past, past_observed));
  const at::Tensor wanted = patches(batch.at("observed") & batch.at("in_part").unsqueeze(1)).slice(1, 1);
  const at::Tensor counted = wanted & (deviation != 0) & (past_observed.sum(2, true).cumsum(1) > 0);
  const at::Tensor targets = at::where(counted, (values.slice(1, 1) - mean) / deviation, 0);
  batch["inputs"] = by_row(inputs);
  batch["targets"] = by_row(targets.clamp(-kLargestTarget, kLargestTarget).to(at::kFloat));
  batch["counted"] = by_row(counted);
  batch["to_z_units"] = (by_row(deviation) / batch.at("training_deviation").view({batch.rows, -1, 1, 1}))
                            .to(at::kFloat)
                            .nan_to_num(0, 0, 0);
  batch["total"] = counted.sum().clamp_min(1);
}

train::Sums ForecasterTask::sums(const nn::Batch& batch, int64_t patches, const nn::Pass& pass) const {
  const at::Tensor& inputs = batch.at("inputs");
  const auto last = [&](const at::Tensor& x) { return x.slice(2, inputs.size(2) - patches); };
  const at::Tensor states = toto_->blocks()(toto_->embed(inputs, pass), {batch.rows, inputs.size(1)}, nullptr, pass);
  const forecasting::StudentTMixture mixture =
      toto_->predict(last(states.unflatten(0, inputs.sizes().slice(0, 3))), pass);
  const at::Tensor targets = last(batch.at("targets"));
  const at::Tensor counted = last(batch.at("counted"));
  const at::Tensor surprise = -(mixture.log_density(targets) * counted).sum();
  const at::NoGradGuard no_gradients;
  const at::Tensor to_z_units = last(batch.at("to_z_units")) * counted;
  return {{"surprise", surprise},
          {"values", counted.sum(at::kFloat)},
          {"error_z", ((mixture.mean() - targets).abs() * to_z_units).sum()},
          {"values_z", (to_z_units > 0).sum(at::kFloat)},
          {"rows", at::full_like(surprise, batch.rows)}};
}

train::LossOutput ForecasterTask::forward(const nn::Batch& batch, const nn::Pass& pass) const {
  const train::Sums all = sums(batch, batch.at("inputs").size(2), pass);
  return {all[0].second / batch.at("total"), all};
}

// Only the last patch has the whole context before it, as a forecast does.
train::Sums ForecasterTask::evaluate(const nn::Batch& batch, const nn::Pass& pass) const {
  return sums(batch, 1, pass);
}

run::Metrics ForecasterTask::summarize(const run::Totals& totals, bool evaluation) const {
  run::Metrics metrics;
  if (evaluation) metrics.set("loss", totals.mean("surprise", "values"));
  metrics.set("mae_z", totals.mean("error_z", "values_z"));
  for (const char* count : {"rows", "values"}) metrics.set(count, static_cast<int64_t>(totals[count]));
  if (is_synthetic_) metrics.set("data", "synthetic");
  return metrics;
}

train::MetricNames ForecasterTask::metric_names() const {
  return {.headline = {"mae_z"}, .counts = {"rows", "values"}, .compared = {{"loss", 1}, {"mae_z", 1}}};
}

std::string ForecasterTask::how_to_shrink_a_row() const { return "lower model.context or data.series_per_window"; }

void ForecasterTask::show_samples(const Runtime& /*runtime*/, const fs::path& run, std::ostream& out) const {
  const std::string arguments =
      concat(run.string(), " ", (is_synthetic_ ? run / kSyntheticTable : config_.data.path).string(), " --horizon ",
             std::min(config_.toto->patch, parts_.val.size()));
  out << "\nNext: " << own_command("backtest ") << arguments << (parts_.test.size() == 0 ? " --split val" : "")
      << "\n      " << own_command("forecast ") << arguments << "\n      " << own_command("report ") << run.string()
      << "\n";
}

}  // namespace keel::tasks::forecast
