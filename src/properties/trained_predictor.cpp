#include "properties/trained_predictor.hpp"

#include <ATen/ATen.h>
#include <ATen/Parallel.h>

#include "chem/queries.hpp"
#include "chem/stored_table.hpp"
#include "core/characters.hpp"
#include "core/log.hpp"
#include "data/table/cells.hpp"
#include "data/table/csv.hpp"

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
  const models::PropertyPredictor* predictor = formula_task(trained).predictor();
  table.learns_val = predictor != nullptr && predictor->learns_validation_rows();
  return table;
}

chem::Table without_outliers(chem::Table table, const TableSource& source) {
  chem::leave_out_outliers(table, source.table);
  return table;
}

chem::Table with_earlier_rows(chem::Table table, const fs::path& run) {
  for (chem::Row& row : table.rows) row.split = table.is_learned(row.split) ? chem::Split::train : row.split;
  if (fs::exists(run / chem::kEarlierTable))
    std::ranges::move(chem::read_stored_table(run / chem::kEarlierTable).rows, std::back_inserter(table.rows));
  return table;
}

/// The targets that are the words of one column, if `target` is the last of them; else none.
std::vector<size_t> words_ending_with(const chem::Table& table, size_t target) {
  std::vector<size_t> words;
  for (size_t i = 0; i < table.targets.size(); ++i) {
    if (!table.targets[i].word.empty() && table.targets[i].column() == table.targets[target].column())
      words.push_back(i);
  }
  return !words.empty() && words.back() == target ? words : std::vector<size_t>();
}

void add_up_to_one(Predictions& predictions, const std::vector<size_t>& words) {
  for (size_t row = 0; !words.empty() && row < predictions[0].size(); ++row) {
    double sum = 1e-12;
    for (const size_t word : words) sum += predictions[word][row].value;
    for (const size_t word : words) predictions[word][row].value /= sum;
  }
}

bool has_stages(const std::vector<Prediction>& of_target) {
  return !of_target.empty() && !std::isnan(of_target[0].reported);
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

std::vector<double> TrainedPredictor::learned_values(size_t target) const {
  std::vector<double> values;
  for (const chem::Row& row : seen.rows) {
    if (row.split == chem::Split::train && row.value(target)) values.push_back(row.values[target]);
  }
  return values;
}

// The file has the columns under the names that the run's table had, whatever the config called them.
chem::Table TrainedPredictor::read_queries(const fs::path& file, const Strings& settings,
                                           const std::optional<chem::Scan>& scan) const {
  const chem::TableOptions& configured = task.source().table;
  chem::TableOptions options = configured;
  options.max_elements = options.max_tokens = options.max_digits = 0;
  options.scan = scan;
  options.categories.clear();
  size_t next = 0;
  for (std::string& name : options.conditions) {
    const Strings words = configured.words_of(name);
    name = chem::Target{.name = table.conditions.at(next), .word = words.empty() ? "" : words[0]}.column();
    for (const std::string& word : words) options.categories.push_back(concat(name, "=", word));
    next += std::max<size_t>(words.size(), 1);
  }
  for (size_t i = 0; i < table.conditions.size(); ++i) {
    options.allows_gap.push_back(std::ranges::any_of(seen.rows, [&](const chem::Row& row) {
      return row.split == chem::Split::train && std::isnan(row.conditions[i]);
    }));
  }
  return chem::read_queries(file, settings, options);
}

void TrainedPredictor::calibrate() const {
  const auto out_of_fold = task.predictor() != nullptr ? task.predictor()->out_of_fold() : std::nullopt;
  Estimates of_folds(table.targets.size());
  if (out_of_fold) append_estimates(of_folds, out_of_fold->first);
  for (size_t target = 0; target < table.targets.size(); ++target) {
    std::optional<Calibration>& calibration = calibrations_.emplace_back();
    if (table.targets[target].is_yes_no) continue;
    std::vector<Estimate> estimates;
    std::vector<double> measured;
    if (out_of_fold) {
      const auto values = out_of_fold->second.accessor<float, 2>();
      for (int64_t row = 0; row < values.size(0); ++row) {
        const float value = values[row][static_cast<int64_t>(target)];
        if (std::isnan(value)) continue;
        estimates.push_back(of_folds[target][row]);
        measured.push_back(value);
      }
    } else {
      const chem::Rows rows = rows_with(target, chem::Split::val);
      estimates = task.estimate(rows, runtime).at(target);
      for (const chem::Row& row : rows) measured.push_back(row.values[target]);
    }
    calibration = Calibration::fit(estimates, measured);
    const std::string rows =
        concat(out_of_fold ? " out-of-fold" : " validation", " rows with ", table.targets[target].title());
    if (calibration) {
      log::info("the 90% interval is calibrated on ", with_commas(std::ssize(measured)), rows);
    } else {
      log::warning("there is no interval: it takes ", Calibration::kFewestRows, rows, ", and the run has ",
                   measured.size());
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
      Prediction& prediction = predictions[target].emplace_back(Prediction{estimate, {}, estimate.uncertainty});
      if (!calibration) continue;
      prediction.interval = calibration->interval(estimate, table.targets[target].low);
      prediction.deviation *= calibration->scale() / kDeviationsToEnd;
    }
    add_up_to_one(predictions, words_ending_with(table, target));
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
  for (size_t i = 0; i < table.targets.size(); ++i) {
    const chem::Target& target = table.targets[i];
    for (const std::string& suffix :
         target.is_yes_no ? Strings{"_probability"} : Strings{"_predicted", "_low", "_high"})
      columns.push_back(target.name + suffix);
    if (!words_ending_with(table, i).empty()) columns.push_back(target.column() + "_predicted");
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
    if (const std::vector<size_t> words = words_ending_with(table, target); !words.empty()) {
      const size_t likeliest = std::ranges::max(words, {}, [&](size_t word) { return predictions[word][row].value; });
      cells += "," + table::csv_field(table.targets[likeliest].word);
    }
    if (table.targets[target].is_yes_no) continue;
    cells += prediction.interval ? cell(prediction.interval->low) + cell(prediction.interval->high) : ",,";
  }
  return cells;
}

Strings above_zero_columns(const chem::Table& table, const Predictions& predictions) {
  Strings columns;
  for (size_t i = 0; i < predictions.size(); ++i) {
    const chem::Target& target = table.targets[i];
    if (has_stages(predictions[i]))
      columns.push_back((target.is_tc() ? "superconducts" : target.name + "_nonzero") + "_probability");
  }
  return columns;
}

std::string above_zero_cells(const Predictions& predictions, size_t row) {
  std::string cells;
  for (const std::vector<Prediction>& of_target : predictions) {
    if (has_stages(of_target)) cells += "," + fixed(of_target.at(row).reported, 3);
  }
  return cells;
}

}  // namespace keel::properties
