#include "properties/formula_task.hpp"

#include <ATen/ATen.h>

#include <set>

#include "chem/hold_out.hpp"
#include "chem/stored_table.hpp"
#include "chem/synthetic.hpp"
#include "core/log.hpp"

namespace keel::properties {
namespace {

constexpr uint64_t kSyntheticSeed = 1;  // The table stays the same whatever train.seed is.

chem::Table synthetic_rows(const TableSource& source) {
  require(source.synthetic_rows > 0, "data.path is missing: name a table of formulas, or set data.synthetic_rows");
  chem::Table table = chem::synthetic_table(source.synthetic_rows, kSyntheticSeed, source.table);
  table.conditions = source.table.expanded(source.table.conditions);
  // For `doctor`, which tries any config on such rows.
  if (!source.table.targets.empty()) table.targets.clear();
  for (const std::string& name : source.table.expanded(source.table.targets))
    table.targets.push_back({name, "", false, 0});
  for (chem::Row& row : table.rows) {
    row.values = std::vector(table.targets.size(), row.values[0]);
    row.conditions.resize(table.conditions.size());
  }
  return table;
}

chem::Table stored_rows(const TableSource& source) {
  chem::Table table = chem::read_stored_table(source.path);
  const chem::TableOptions& options = source.table;
  require((!options.finds_tc || table.targets[0].is_tc()) &&
              table.targets.size() == std::max<size_t>(options.expanded(options.targets).size(), 1) &&
              table.conditions.size() == options.expanded(options.conditions).size(),
          table.source, " is the table of a run with another task, or other data.targets or data.conditions");
  log::info(table.source, " is a run's table, so its rows, values and split are taken as they are");
  for (const chem::Row& row : table.rows) {
    if (const auto problem = chem::exceeded_limit(row.formula, options))
      throw InputError(table.source, ": '", row.text, "': ", problem->message);
  }
  return table;
}

void hold_out(chem::Table& table, const chem::TableOptions& options) {
  if (!options.hold_out.test_fold.empty()) {
    chem::hold_out_fold(table, options.hold_out);
  } else if (options.hold_out.takes_shares) {
    chem::hold_out_shares(table, options.hold_out);
  }
}

/// Adds the rows of `base` to `earlier`, with the values of the targets that the two have in common.
void add_rows(chem::Table& earlier, const chem::Table& base) {
  require(base.conditions == earlier.conditions, "train.init_from: that run has the conditions [",
          join(base.conditions, ", "), "], and this one has [", join(earlier.conditions, ", "), "]");
  for (const chem::Row& row : base.rows) {
    chem::Row& added = earlier.rows.emplace_back(row);
    if (base.is_learned(row.split)) added.split = chem::Split::train;
    added.values.clear();
    added.as_read.clear();
    for (const chem::Target& target : earlier.targets) {
      const auto same = std::ranges::find(base.targets, target.name, &chem::Target::name);
      const bool counts = same != base.targets.end() && same->is_yes_no == target.is_yes_no;
      added.values.push_back(counts ? row.values[same - base.targets.begin()] : NAN);
    }
  }
}

}  // namespace

TableSource TableSource::read(Config& config, chem::TableOptions options) {
  const std::vector<fs::path> paths = config.paths("data.path");
  config.check(paths.size() <= 1, "data.path", "this task reads one table");
  return {paths.empty() ? fs::path() : paths[0], config.integer("data.synthetic_rows", 0, 0), std::move(options)};
}

void TableSource::add_categories(Config& config) {
  Config unread = config;
  const TableSource source = read(unread, chem::TableOptions::read_properties(unread));
  if (!fs::is_regular_file(source.path) || source.path.filename() == chem::kStoredTable) return;
  const Strings found = chem::find_categories(source.path, source.table);
  if (!found.empty()) config.set({"data.categories=" + json_text(source.table.categories + found, -1)});
}

chem::Table TableSource::as_given() const {
  if (path.empty()) return properties::synthetic_rows(*this);
  require(fs::exists(path), "data.path: ", path.string(), " does not exist",
          path.filename() == "supercon.csv" ? "; scripts/get-data supercon downloads it" : "");
  return path.filename() == chem::kStoredTable ? stored_rows(*this) : chem::read_table(path, table);
}

chem::Table TableSource::load() const {
  chem::Table rows = as_given();
  const bool holds_its_fold =
      path.filename() == chem::kStoredTable && std::ranges::count(rows.rows, chem::Split::test, &chem::Row::split) > 0;
  if (!holds_its_fold) hold_out(rows, table);
  return rows;
}

void FormulaTask::use_table(chem::Table table, bool by_split) {
  table_ = std::move(table);
  table_.learns_val = predictor() != nullptr && predictor()->learns_validation_rows();
  for (const chem::LeftOut& outlier : chem::leave_out_outliers(table_, source_.table)) {
    require(!source_.table.strict, describe(table_, outlier), ". With --strict or data.strict, that is an error");
    log::warning(describe(table_, outlier));
  }
  log::info(chem::summarize(table_));
  for (chem::Row row : table_.rows) {
    if (!learns_formulas() && !row.has_any_value()) continue;
    if (!by_split) row.split = chem::Split::test;
    if (table_.is_learned(row.split)) learned_.push_back(row);
    for (const chem::Split split : by_split ? std::vector{row.split} : std::vector{chem::Split::val, chem::Split::test})
      parts_.at(static_cast<size_t>(split)).push_back(row);
  }
}

std::string FormulaTask::load_data() {
  use_table(source_.load(), true);
  const chem::Rows& training = part(train::Split::train);
  require(
      !training.empty() && !part(train::Split::val).empty(), table_.source, " has ", training.size(), " training and ",
      part(train::Split::val).size(), " validation rows, and needs some of each. ",
      source_.table.hold_out.takes_shares ? "Add compositions" : "One element set in ten goes to validation; add rows",
      ", or a column 'split'");
  for (size_t i = 0; !learns_formulas() && i < table_.targets.size(); ++i) {
    const auto first = std::ranges::find_if(learned_, [&](const chem::Row& row) { return row.value(i).has_value(); });
    const auto differs = [&](const chem::Row& row) { return row.value(i) && row.value(i) != first->value(i); };
    require(std::ranges::any_of(learned_, differs), table_.source, ": '", table_.targets[i].name,
            "' does not vary in the training rows, so there is nothing to learn");
  }
  return chem::table_fingerprint(table_);
}

void FormulaTask::load_evaluation_data(const fs::path& file, bool by_split) {
  is_synthetic_ = false;
  chem::Table table = chem::read_table(file, source_.table);
  if (by_split) hold_out(table, source_.table);
  use_table(std::move(table), by_split);
}

void FormulaTask::start_from(const std::optional<fs::path>& run) {
  earlier_ = {.targets = table_.targets, .conditions = table_.conditions};
  for (const char* name : {chem::kStoredTable, chem::kEarlierTable}) {
    if (!run || !fs::exists(*run / name)) continue;
    chem::Table base = chem::read_stored_table(*run / name);
    chem::leave_out_outliers(base, source_.table);
    add_rows(earlier_, base);
  }
  if (earlier_.rows.empty())
    log::warning("the rows that trained the weights of train.init_from are not at hand, so they count as unknown");

  // A composition that is held out now is not trained on again.
  std::set<std::string> held_out;
  for (const chem::Row& row : table_.rows) {
    if (!table_.is_learned(row.split)) held_out.insert(chem::composition_key(row.formula));
  }
  chem::Rows rows = learned_;
  std::vector<bool> known(table_.targets.size(), earlier_.rows.empty() && learns_formulas());
  for (const chem::Row& row : earlier_.rows) {
    if (row.split != chem::Split::train) continue;
    for (size_t i = 0; i < known.size(); ++i) known[i] = known[i] || row.value(i);
    if ((learns_formulas() || row.has_any_value()) && !held_out.contains(chem::composition_key(row.formula)))
      rows.push_back(row);
  }
  fit(rows, known);
}

void FormulaTask::write_files(const fs::path& folder) const {
  chem::write_stored_table(folder / chem::kStoredTable, table_);
  if (!earlier_.rows.empty()) chem::write_stored_table(folder / chem::kEarlierTable, earlier_);
  if (table_.left_out.empty()) return;
  write_file(folder / chem::kLeftOutRows, chem::left_out_csv(table_));
  log::info("the rows left out are listed in ", (folder / chem::kLeftOutRows).string());
}

std::string FormulaTask::place_of(int64_t line) const {
  if (is_synthetic_) return concat("synthetic formula ", line);
  return concat(table_.source.empty() ? source_.path.string() : table_.source, ", line ", line);
}

void append_estimates(Estimates& estimates, const at::Tensor& fields) {
  using enum models::EstimateField;
  const auto all = fields.accessor<float, 3>();
  for (int64_t row = 0; row < fields.size(0); ++row) {
    for (int64_t i = 0; i < fields.size(1); ++i) {
      const auto own = all[row][i];
      estimates.at(i).push_back({own[kValue], own[kUncertainty], own[kAmount], own[kAboveZero], own[kReported]});
    }
  }
}

Estimates estimate_in_batches(std::span<const chem::Row> rows, size_t targets, const Runtime& runtime,
                              const std::function<at::Tensor(std::span<const chem::Row>)>& compute) {
  constexpr size_t kBatchRows = 2048;
  const at::NoGradGuard no_gradients;
  const ops::Autocast autocast(runtime.autocast());
  Estimates estimates(targets);
  for (size_t first = 0; first < rows.size(); first += kBatchRows) {
    append_estimates(estimates,
                     compute(rows.subspan(first, std::min(kBatchRows, rows.size() - first))).to(at::kCPU, at::kFloat));
  }
  return estimates;
}

}  // namespace keel::properties
