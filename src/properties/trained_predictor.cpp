#include "properties/trained_predictor.hpp"

#include <ATen/Parallel.h>

#include "chem/queries.hpp"
#include "chem/stored_table.hpp"
#include "core/characters.hpp"
#include "core/log.hpp"
#include "data/table/cells.hpp"

namespace keel::properties {
namespace {

constexpr double kDeviationsToEnd = 1.645;  // Of a 90% interval.

const FormulaTask& formula_task(const commands::TrainedModel& trained) {
  const auto* task = dynamic_cast<const FormulaTask*>(trained.job.task.get());
  require(task != nullptr, trained.run.path().string(), " is ", trained.job.settings.spec->title,
          ", and this command takes a model of formulas");
  return *task;
}

chem::Table training_table(const commands::TrainedModel& trained, const TableSource& source) {
  const fs::path stored = trained.run.path() / chem::kStoredTable;
  if (fs::exists(stored)) {
    chem::Table table = chem::read_stored_table(stored);
    require(chem::table_fingerprint(table) == trained.data_fingerprint, stored.string(),
            " is not the table that this model was trained on; remove it, and keel reads data.path instead");
    return table;
  }
  const std::string why = concat(trained.run.path().string(), " has no ", chem::kStoredTable,
                                 ", so intervals and known formulas come from the file that it was trained on. ");
  constexpr const char* kRemedy = "; name a copy of the original with --set data.path=FILE";
  require(source.path.empty() || fs::exists(source.path), why, source.path.string(), " does not exist", kRemedy);
  chem::Table table = source.load();
  require(chem::table_fingerprint(table) == trained.data_fingerprint, why, table.source, " has other rows", kRemedy);
  return table;
}

chem::Table without_outliers(chem::Table table, const TableSource& source) {
  chem::leave_out_outliers(table, source.table);
  return table;
}

chem::Table with_earlier_rows(chem::Table table, const fs::path& run) {
  if (fs::exists(run / chem::kEarlierTable))
    std::ranges::move(chem::read_stored_table(run / chem::kEarlierTable).rows, std::back_inserter(table.rows));
  return table;
}

}  // namespace

commands::ModelChoice in_full_precision(commands::ModelChoice choice) {
  choice.overrides = Strings{"train.precision=fp32"} + choice.overrides;
  return choice;
}

TrainedPredictor::TrainedPredictor(const commands::TrainedModel& trained)
    : task(formula_task(trained)),
      runtime(trained.job.runtime),
      table(without_outliers(training_table(trained, task.source()), task.source())),
      seen(with_earlier_rows(table, trained.run.path())),
      known(seen) {
  // Beside a GPU the CPU gets only small operations, many for each token. If other programs keep the cores busy, a
  // team of threads spends minutes waiting for its members.
  if (runtime.device().is_cuda()) at::set_num_threads(1);
}

chem::Rows TrainedPredictor::rows_with(size_t target, chem::Split split) const {
  chem::Rows rows;
  std::ranges::copy_if(table.rows, std::back_inserter(rows),
                       [&](const chem::Row& row) { return row.value(target) && row.split == split; });
  return rows;
}

chem::Rows TrainedPredictor::training_rows() const {
  chem::Rows rows = seen.rows;
  std::erase_if(rows, [](const chem::Row& row) { return row.split != chem::Split::train; });
  return rows;
}

bool TrainedPredictor::can_predict() const {
  return std::ranges::any_of(
      seen.rows, [](const chem::Row& row) { return row.has_any_value() && row.split == chem::Split::train; });
}

size_t TrainedPredictor::target_named(const std::string& name, const std::string& flag) const {
  require(can_predict(), flag, ": the run was trained without any Tc");
  Strings names;
  for (const chem::Target& target : table.targets) names.push_back(target.name);
  auto found = std::ranges::find(names, name);
  if (found == names.end()) found = std::ranges::find(names, lower_case(name), lower_case);
  if (found == names.end() && std::ranges::count(names, lower_case(name), table::bare_name) == 1)
    found = std::ranges::find(names, lower_case(name), table::bare_name);
  require(found != names.end(), flag, ": the model predicts ", join(names, ", "), ", and not '", name, "'");
  return found - names.begin();
}

void TrainedPredictor::calibrate() const {
  for (size_t target = 0; target < table.targets.size(); ++target) {
    std::optional<Calibration>& calibration = calibrations_.emplace_back();
    if (table.targets[target].is_yes_no) continue;
    const chem::Rows rows = rows_with(target, chem::Split::val);
    std::vector<double> measured(rows.size());
    std::ranges::transform(rows, measured.begin(), [&](const chem::Row& row) { return row.values[target]; });
    calibration = Calibration::fit(task.estimate(rows, runtime).at(target), measured);
    const std::string name = table.targets[target].title();
    if (calibration) {
      log::info("the 90% interval is calibrated on ", with_commas(std::ssize(rows)), " validation rows with ", name);
    } else {
      log::warning("there is no interval: it takes ", Calibration::kFewestRows, " validation rows with ", name,
                   ", and the run has ", rows.size());
    }
  }
}

Predictions TrainedPredictor::predict(std::span<const chem::Row> rows) const {
  if (calibrations_.empty()) calibrate();
  const Estimates estimates = task.estimate(rows, runtime);
  Predictions predictions(estimates.size());
  for (size_t target = 0; target < estimates.size(); ++target) {
    const std::optional<Calibration>& calibration = calibrations_.at(target);
    for (const Estimate& estimate : estimates[target]) {
      Prediction& prediction = predictions[target].emplace_back(Prediction{estimate.value, {}, estimate.uncertainty});
      if (!calibration) continue;
      prediction.interval = calibration->interval(estimate, table.targets[target].low);
      prediction.deviation *= calibration->scale / kDeviationsToEnd;
    }
  }
  return predictions;
}

commands::ModelChoice without_input_settings(commands::ModelChoice choice) {
  std::erase_if(choice.overrides, chem::is_query_setting);
  return in_full_precision(choice);
}

void warn_of_unseen_elements(const TrainedPredictor& run, const chem::Table& queries) {
  const int64_t rows = std::ranges::count_if(
      queries.rows, [&](const chem::Row& row) { return !run.known.unseen_elements(row.formula).empty(); });
  if (rows > 0)
    log::warning("rows with an element that training never saw: ", with_commas(rows), "; see unseen_elements");
}

Strings prediction_columns(const chem::Table& table) {
  Strings columns;
  for (const chem::Target& target : table.targets) {
    for (const std::string& suffix :
         target.is_yes_no ? Strings{"_probability"} : Strings{"_predicted", "_low", "_high"})
      columns.push_back(target.name + suffix);
  }
  return columns;
}

std::string prediction_cells(const chem::Table& table, const Predictions& predictions, size_t row) {
  std::string cells;
  for (size_t target = 0; target < predictions.size(); ++target) {
    const auto cell = [&](double value) {
      return "," + (table.targets[target].is_tc() ? fixed(value, 3) : concat(value));
    };
    const Prediction& prediction = predictions[target].at(row);
    cells += cell(prediction.value);
    if (table.targets[target].is_yes_no) continue;
    cells += prediction.interval ? cell(prediction.interval->low) + cell(prediction.interval->high) : ",,";
  }
  return cells;
}

}  // namespace keel::properties
