#include "tasks/forecaster/task.hpp"

#include <ATen/ATen.h>

#include "commands/job.hpp"
#include "core/log.hpp"
#include "core/process.hpp"

namespace keel::tasks::forecast {

ForecasterTask::ForecasterTask(const ForecasterConfig& config, nn::Parameters parameters)
    : Task(std::move(parameters)), config_(config), is_synthetic_(config.data.path.empty()) {
  if (config.toto) {
    auto toto = std::make_unique<forecasting::Toto>(parameters_, *config.toto);
    objective_ = objective_of(*toto);
    model_ = std::move(toto);
  } else if (config.chronos) {
    auto chronos = std::make_unique<forecasting::Chronos>(parameters_, *config.chronos);
    objective_ = objective_of(*chronos, config.data.horizon, parameters_.device());
    model_ = std::move(chronos);
  } else {
    model_ = std::make_unique<forecasting::Kronos>(parameters_, *config.kronos);
  }
}

std::vector<train::Fault> ForecasterTask::faults() const {
  return {{"nan-value", [](nn::Batch& batch) { batch.at("values")[0].fill_(NAN); }}};
}

const series::Table& ForecasterTask::read_data(const fs::path& file) {
  require(objective_ != nullptr, "keel forecasts with Kronos, but does not train it. To measure it, use keel backtest");
  return data_.emplace(Dataset::read(config_, file)).table;
}

void ForecasterTask::use_parts(std::vector<Parts> parts) {
  windows_.emplace(*data_, std::move(parts), config_, *model_, *objective_);
}

std::string ForecasterTask::load_data() {
  const series::Table& table = read_data({});
  use_parts(Parts::of(table, config_.data));
  const auto& [train, val, test] = windows_->longest();
  log::info("by time, ", with_commas(train.size()), " rows train, ", with_commas(val.size()), " validate and ",
            with_commas(test.size()), " test", table.timelines.size() > 1 ? ", of the longest series" : "");
  const auto [ahead, key] = objective_->ahead();
  require(train.size() >= ahead + 2, table.source, " has ", train.size(),
          " training rows, and needs at least two more than ", key, ", which is ", ahead, "; lower that, or add rows");
  require(windows_->varies(), table.source, ": no series varies in the training rows, so there is nothing to learn");
  const auto is_validated = [&](const Group& group) {
    return std::ranges::any_of(
        group.targets, [&](int64_t i) { return data_->deviation(i, windows_->parts()[group.timeline].val) >= 0; });
  };
  require(std::ranges::any_of(data_->groups, is_validated), table.source,
          ": every value of the validation rows is missing; change data.val_size or data.test_size");
  return table.fingerprint();
}

void ForecasterTask::load_evaluation_data(const fs::path& file, bool by_split) {
  is_synthetic_ = false;
  const series::Table& table = read_data(file);
  if (by_split) return use_parts(Parts::of(table, config_.data));
  std::vector<Parts> parts;
  for (const series::Timeline& timeline : table.timelines) {
    const int64_t half = (table.rows - timeline.first) / 2;
    const RowRange predicted{timeline.first + std::min(model_->history_rows(half, 1), half), table.rows};
    parts.push_back({{timeline.first, table.rows}, predicted, predicted});
  }
  use_parts(parts);
}

void ForecasterTask::load_all_rows() {
  std::vector<Parts> parts = Parts::of(read_data({}), config_.data);
  for (Parts& one : parts) one.train.end = one.test.end;
  use_parts(parts);
}

void ForecasterTask::start_from(const std::optional<fs::path>& run) {
  inherited_ = run ? trained_rows_of(*run) : std::vector<series::TrainedRows>();
}

void ForecasterTask::write_files(const fs::path& folder) const {
  const series::Table& table = data_->table;
  std::vector<series::TrainedRows> tables = inherited_.value_or(std::vector<series::TrainedRows>());
  if (!inherited_ && fs::exists(folder / kTrainedRows)) {
    tables = series::read_trained_rows(folder / kTrainedRows);
    tables.erase(tables.begin(), tables.begin() + std::min(std::ssize(tables), std::ssize(table.timelines)));
  }
  for (int64_t i = 0; i < std::ssize(table.timelines); ++i)
    tables.insert(tables.begin() + i, series::TrainedRows::of(table, i, windows_->parts()[i].train.end));
  series::write_trained_rows(folder / kTrainedRows, tables);
  fs::remove(folder / kFinalWeights);  // They would no longer follow from the best checkpoint.
  if (!is_synthetic_) return;
  std::string csv = concat("time,", join(table.names(), ","), "\n");
  for (int64_t row = 0; row < table.rows; ++row) {
    csv += table.timelines[0].text(row);
    for (int64_t i = 0; i < std::ssize(table.series); ++i) csv += "," + shortest(table.values_of(i)[row]);
    csv += "\n";
  }
  write_file(folder / kSyntheticTable, csv);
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
    const series::Timeline& timeline = table.timelines[0];
    const int64_t row = timeline.first + (std::ranges::find(timeline.times, tables[0].until, &series::Time::instant) -
                                          timeline.times.begin());
    if (row < table.rows) tables.push_back(series::TrainedRows::of(table, 0, row + 1));
  } catch (const InputError& error) {
    log::warning("the series that trained ", run.string(), " are known by their names alone: ", error.what());
  }
  return tables;
}

nn::Batch ForecasterTask::train_batch(uint64_t seed, int64_t /*step*/, int64_t first_row, int64_t rows) const {
  return windows_->training(seed, first_row, rows);
}

int64_t ForecasterTask::evaluation_rows(train::Split split) const { return std::ssize(windows_->evaluated(split)); }

nn::Batch ForecasterTask::evaluation_batch(train::Split split, int64_t first, int64_t rows) const {
  return windows_->evaluation(split, first, rows);
}

std::string ForecasterTask::locate(const nn::Batch& batch, train::Split /*split*/, guards::Location location) const {
  return concat("the window up to row ", batch.at("end")[location.row].item<int64_t>(), " in order of time, of ",
                is_synthetic_ ? "the synthetic series" : config_.data.path.string());
}

void ForecasterTask::prepare(nn::Batch& batch, guards::Checks& /*checks*/,
                             const guards::GuardConfig& /*config*/) const {
  objective_->prepare(batch);
  batch["total"] = batch.at("counted").sum().clamp_min(1);
}

train::Sums ForecasterTask::sums(const nn::Batch& batch, bool as_forecast, const nn::Pass& pass) const {
  const auto [losses, counted, errors, deviations] = objective_->forward(batch, as_forecast, pass);
  const at::Tensor loss = (losses * counted).sum();
  const at::NoGradGuard no_gradients;
  const at::Tensor in_training = batch.at("training_deviation").unsqueeze(2);
  const at::Tensor to_z_units =
      (deviations.flatten(2) / in_training).view_as(deviations).to(at::kFloat).nan_to_num(0, 0, 0) * counted;
  return {{"losses", loss},
          {"values", counted.sum(at::kFloat)},
          {"error_z", at::where(to_z_units > 0, errors * to_z_units, 0).sum()},
          {"values_z", (to_z_units > 0).sum(at::kFloat)},
          {"rows", at::full_like(loss, batch.rows)}};
}

train::LossOutput ForecasterTask::forward(const nn::Batch& batch, const nn::Pass& pass) const {
  const train::Sums all = sums(batch, false, pass);
  return {all[0].second / batch.at("total"), all};
}

train::Sums ForecasterTask::evaluate(const nn::Batch& batch, const nn::Pass& pass) const {
  return sums(batch, true, pass);
}

run::Metrics ForecasterTask::summarize(const run::Totals& totals, bool evaluation) const {
  run::Metrics metrics;
  if (evaluation) metrics.set("loss", totals.mean("losses", "values"));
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
             std::min(objective_->ahead().first, windows_->longest().val.size()));
  out << "\nNext: " << own_command("backtest ") << arguments << (config_.data.test_size == 0 ? " --split val" : "")
      << "\n      " << own_command("forecast ") << arguments << "\n      " << own_command("report ") << run.string()
      << "\n";
}

}  // namespace keel::tasks::forecast
