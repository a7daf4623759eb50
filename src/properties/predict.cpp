#include <iostream>

#include "chem/queries.hpp"
#include "core/characters.hpp"
#include "core/log.hpp"
#include "data/table/cells.hpp"
#include "properties/domain.hpp"
#include "properties/improvement.hpp"

namespace keel::properties {
namespace {

constexpr double kMostScannedValues = 100'000;

chem::Scan read_scan(const std::string& text) {
  std::vector<double> numbers;
  std::istringstream in(text.size() > 2 && text[1] == '=' && is_one_of(text[0], "xyzn") ? text.substr(2) : "");
  for (std::string part; std::getline(in, part, ':');) numbers.push_back(table::read_number(part, {}).value_or(NAN));
  require(numbers.size() == 3 && numbers[0] >= 0 && numbers[1] >= numbers[0] && numbers[1] <= chem::kMaxAmount &&
              numbers[2] >= chem::kMinAmount,
          "--scan '", text, "': expected x, y, z or n with FROM:TO:STEP, rising from 0 or more, as in x=0:0.3:0.01");
  const double steps = std::floor((numbers[1] - numbers[0]) / numbers[2] + 1e-6);
  require(steps < kMostScannedValues, "--scan '", text, "': the limit is 100,000 values");
  chem::Scan scan{text[0]};
  for (int i = 0; i <= steps; ++i) scan.values.push_back(std::round((numbers[0] + i * numbers[2]) * 1e9) / 1e9);
  return scan;
}

void warn_of_constant_formulas(const chem::Table& table, const chem::Scan& scan) {
  const auto same = [](const chem::Row& one, const chem::Row& next) {
    return one.line == next.line && one.formula == next.formula;
  };
  if (const auto found = std::ranges::adjacent_find(table.rows, same); found != table.rows.end())
    log::warning(table.source, ":", found->line, ": '", found->text, "' has no variable ", scan.variable, " to scan");
}

}  // namespace

int execute(const PredictCommand& command, const RuntimeOptions& options) {
  const std::optional<chem::Scan> scan = command.scan ? std::optional(read_scan(*command.scan)) : std::nullopt;
  const commands::TrainedModel trained(without_input_settings(command.model), options);
  const TrainedPredictor run(trained);
  require(run.can_predict(), command.model.run.string(), " was trained without any Tc, so it cannot predict one");
  const std::optional<Improvement> improvement = Improvement::of(run, command.direction);
  const chem::Table queries = run.read_queries(command.table, command.model.overrides, scan);
  if (scan) warn_of_constant_formulas(queries, *scan);

  const Predictions predictions = run.predict(queries.rows);
  const std::vector<bool> is_far = far_from_training(run, queries.rows);
  if (run.is_synthetic()) log::warning("the model learned from synthetic data, whose Tc is made up");
  warn_of_unseen_elements(run, queries);
  if (const int64_t count = std::ranges::count(is_far, true); count > 0)
    log::warning("rows that are unlike any training row: ", with_commas(count), "; see far_from_training");

  const bool measured = std::ranges::any_of(queries.rows, &chem::Row::has_any_value);
  Strings columns = prediction_columns(run.table);
  if (measured) columns.emplace_back("tc_measured");
  columns = columns + Strings{"known_from", "unseen_elements", chem::kLeftOutColumn, "far_from_training"};
  columns = columns + above_zero_columns(run.table, predictions);
  if (improvement) columns.emplace_back("expected_improvement");
  columns.emplace_back("read_as");
  const auto append = [&](std::string& line, size_t i) {
    const chem::Row& row = queries.rows[i];
    const std::optional<chem::Split> split = run.known.split_of(row.formula);
    line += prediction_cells(run.table, predictions, i);
    if (measured) line += "," + (row.value() ? shortest(row.values[0]) : "");
    line += concat(",", split ? chem::split_name(*split) : "", ",", run.known.unseen_elements(row.formula), ",,",
                   is_far[i] ? "true" : "false");
    line += above_zero_cells(predictions, i);
    if (improvement) line += concat(",", improvement->expected(row, predictions, i));
    line += "," + chem::to_string(row.formula);
  };
  chem::write_answers(std::cout, queries, columns, append, scan, /*copies_ids=*/true);
  return 0;
}

}  // namespace keel::properties
