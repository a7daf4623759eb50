#include <iomanip>
#include <iostream>
#include <set>

#include "chem/hold_out.hpp"
#include "chem/stored_table.hpp"
#include "commands/training_settings.hpp"
#include "core/log.hpp"
#include "core/terminal.hpp"
#include "data/table/cells.hpp"
#include "data/table/csv.hpp"
#include "properties/commands.hpp"
#include "properties/scores.hpp"

namespace keel::properties {
namespace {

constexpr std::array kFigures{"mae",
                              "rmse",
                              "coverage",
                              "interval_width",
                              "roc_auc",
                              "accuracy",
                              "balanced_accuracy",
                              "baseline_mae",
                              "baseline_accuracy"};
constexpr std::array kFiguresWithSpread{"mae", "rmse", "roc_auc", "accuracy", "balanced_accuracy"};
constexpr std::string_view kPredictionsHeader = "formula,line,fold,target,value,prediction,low,high\n";

Strings with_test_fold(const CrossValidateCommand& command, const std::string& fold) {
  return command.overrides + Strings{concat("data.test_fold=", std::quoted(fold))};
}

Strings fold_names(const CrossValidateCommand& command, const RuntimeOptions& options) {
  const commands::TrainCommand any{.config = command.config, .overrides = with_test_fold(command, "any")};
  const commands::Job job(commands::read_training_settings(any).settings, options, commands::Job::Weights::shapes_only);
  const auto* task = dynamic_cast<const FormulaTask*>(job.task.get());
  require(task != nullptr, command.config.string(), " trains ", job.settings.spec->title,
          ", and keel cv takes a model of formulas");
  require(task->source().path.filename() != chem::kStoredTable, "data.path: a run's ", chem::kStoredTable,
          " has its parts already; name the file that the run was trained on");
  chem::Table table = task->source().as_given();
  require(std::ranges::any_of(table.rows, &chem::Row::has_any_value), table.source, " has no value to predict");
  return chem::assign_folds(table, task->source().table.hold_out.folds);
}

fs::path unused_folder(const fs::path& config) {
  const fs::path first = fs::path("runs") / (config.stem().string() + "-cv");
  fs::path folder = first;
  for (int number = 2; fs::exists(folder); ++number) folder = concat(first.string(), "-", number);
  return folder;
}

/// Whether the key could change what a fold's model predicts. The data itself is compared by its fingerprint.
bool shapes_scores(const commands::Settings& settings, const std::string& key) {
  return !(key.starts_with("data.") && settings.is_source(key)) && !key.starts_with("guards.") &&
         !key.starts_with("ranks.") &&
         !table::is_among(
             key, {"train.log_every", "train.checkpoint_every", "train.keep_checkpoints", "train.eval_batch_size"});
}

/// Training would resume such a run, and its scores would then be those of neither config.
void require_same_config(const commands::TrainCommand& training, const RuntimeOptions& options) {
  if (!fs::exists(training.out / "config.yaml")) return;
  const commands::Settings now = commands::read_training_settings(training).settings;
  const commands::Settings stored(commands::stored_config(training.out, {}));
  const std::map<std::string, std::string> before(stored.config.resolved().begin(), stored.config.resolved().end());
  const auto arithmetic = [&](const train::TrainConfig& config) {
    return std::pair(Runtime(options, config.precision).precision(), config.fp8);
  };
  Strings changes;
  for (const auto& [key, value] : now.config.resolved()) {
    if (!before.contains(key) || before.at(key) == value || !shapes_scores(now, key)) continue;
    if (key == "train.precision" && arithmetic(now.train) == arithmetic(stored.train)) continue;
    changes.push_back(concat(key, " was ", before.at(key), " and is now ", value));
  }
  require(changes.empty(), training.out.string(), " was trained with another config: ", join(changes, "; "),
          ". Choose another --out, or remove ", training.out.parent_path().string());
}

/// The fold's rows, without the values that the weights of train.init_from have learned.
chem::Rows unseen_test_rows(const TrainedPredictor& run) {
  std::set<std::pair<std::string, size_t>> learned;
  for (const chem::Row& row : std::span(run.seen.rows).subspan(run.table.rows.size())) {
    for (size_t target = 0; row.split == chem::Split::train && target < row.values.size(); ++target) {
      if (row.value(target)) learned.emplace(chem::composition_key(row.formula), target);
    }
  }
  chem::Rows rows = run.table.rows;
  std::erase_if(rows, [](const chem::Row& row) { return row.split != chem::Split::test; });
  int64_t count = 0;
  for (chem::Row& row : rows) {
    for (size_t target = 0; target < row.values.size(); ++target) {
      if (!row.value(target) || !learned.contains({chem::composition_key(row.formula), target})) continue;
      row.values[target] = NAN;
      ++count;
    }
  }
  if (count > 0) log::info("not scored, as the weights of train.init_from have learned them: ", count, " values");
  return rows;
}

void print(const CrossValidateCommand& command, const std::string& fold, const std::string& target,
           const run::Metrics& scores) {
  const std::optional<double> number = table::read_number(fold, {});
  const bool is_whole = number && std::abs(*number) < 1e9 && std::to_string(std::llround(*number)) == fold;
  run::Metrics line;
  line.set("fold", is_whole ? run::Metrics::Value(static_cast<int64_t>(*number)) : fold)
      .set("target", target)
      .merge(scores);
  const TerminalEscaper escaper(std::cout);
  std::cout << (command.json ? line.json() : line.text()) << '\n' << std::flush;
}

/// Every fold that has a figure counts the same, as in Matbench.
run::Metrics mean_of(const std::vector<run::Metrics>& folds) {
  run::Totals totals;
  for (const run::Metrics& fold : folds) {
    totals.add("rows", {fold.number("rows")});
    for (const char* name : kFigures) {
      if (!std::isnan(fold.number(name))) totals.add(name, {fold.number(name), 1, std::pow(fold.number(name), 2)});
    }
  }
  run::Metrics mean;
  mean.set("rows", static_cast<int64_t>(totals["rows"]));
  for (const char* name : kFigures) {
    if (totals.has(name)) mean.set(name, totals.all(name)[0] / totals.all(name)[1]);
  }
  for (const char* name : kFiguresWithSpread) {
    if (!totals.has(name) || totals.all(name)[1] < 2) continue;
    const std::vector<double>& sums = totals.all(name);
    mean.set(concat(name, "_spread"), std::sqrt(std::max(sums[2] - sums[0] * sums[0] / sums[1], 0.0) / (sums[1] - 1)));
  }
  return mean;
}

/// A line for each of the rows' values, by the row's line in its file.
void add_predictions(std::multimap<int64_t, std::string>& lines, const std::string& fold, const chem::Table& table,
                     const chem::Rows& rows, const Predictions& predictions) {
  for (size_t i = 0; i < rows.size(); ++i) {
    for (size_t target = 0; target < predictions.size(); ++target) {
      if (!rows[i].value(target)) continue;
      const Prediction& own = predictions[target][i];
      const std::string interval = own.interval ? concat(own.interval->low, ",", own.interval->high) : ",";
      lines.emplace(rows[i].line,
                    concat(chem::to_string(rows[i].formula), ",", rows[i].line, ",", table::csv_field(fold), ",",
                           table::csv_field(table.targets[target].name), ",", shortest(rows[i].values[target]), ",",
                           shortest(own.value), ",", interval, "\n"));
    }
  }
}

}  // namespace

int execute(const CrossValidateCommand& command, const RuntimeOptions& options) {
  const fs::path& file = command.predictions;
  if (!file.empty()) require_replaceable(file, kPredictionsHeader, "table of keel cv", "--predictions");
  if (file.has_parent_path()) make_folders(file.parent_path());
  const Strings folds = fold_names(command, options);
  // Not a temporary folder: a fold that fails leaves its crash bundle there.
  const fs::path folder = command.out.empty() ? unused_folder(command.config) : command.out;
  std::vector<commands::TrainCommand> trainings;
  for (const std::string& fold : folds) {
    trainings.push_back({.config = command.config,
                         .out = folder / concat("fold-", trainings.size()),
                         .overrides = with_test_fold(command, fold),
                         .resume_if_exists = true,
                         .show_samples = false});
    require_same_config(trainings.back(), options);
  }
  std::vector<chem::Target> targets;
  std::vector<std::vector<run::Metrics>> scores;
  std::multimap<int64_t, std::string> lines;
  for (size_t i = 0; i < folds.size(); ++i) {
    log::info("fold ", folds[i], ", number ", i + 1, " of ", folds.size());
    const commands::TrainCommand& training = trainings[i];
    if (const int code = execute(training, options); code != 0) {
      log::info("to go on, run the same command with --out ", folder.string());
      return code;
    }
    const commands::TrainedModel trained(in_full_precision({training.out}), options);
    const TrainedPredictor run(trained);
    const chem::Rows rows = unseen_test_rows(run);
    const Predictions predictions = run.predict(rows);
    add_predictions(lines, folds[i], run.table, rows, predictions);
    targets = run.table.targets;
    scores.resize(targets.size());
    for (size_t target = 0; target < targets.size(); ++target) {
      print(command, folds[i], targets[target].name,
            scores[target].emplace_back(score(run, target, rows, predictions)));
    }
  }
  for (size_t target = 0; target < targets.size(); ++target)
    print(command, "mean", targets[target].name, mean_of(scores[target]));
  std::string csv(kPredictionsHeader);
  for (const auto& [number, line] : lines) csv += line;
  if (!file.empty()) write_file(file, csv);
  if (command.out.empty()) fs::remove_all(folder);
  return 0;
}

}  // namespace keel::properties
