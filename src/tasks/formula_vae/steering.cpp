#include "tasks/formula_vae/steering.hpp"

#include <iomanip>

#include "core/log.hpp"
#include "data/table/cells.hpp"

namespace keel::tasks::vae {
namespace {

std::pair<std::string, double> name_and_value(const std::string& setting, const char* flag) {
  const size_t equals = setting.rfind('=');
  const auto value = equals == std::string::npos ? std::nullopt : table::read_number(setting.substr(equals + 1), {});
  require(value.has_value(), flag, " '", setting, "': expected a name, = and a number");
  return {setting.substr(0, equals), *value};
}

std::string spaced_unit(const chem::Target& target) { return target.unit.empty() ? "" : " " + target.unit; }

}  // namespace

Steering::Steering(const TrainedVae& vae, const CandidateOptions& options, const chem::FormulaRules& rules,
                   const RuntimeOptions& runtime)
    : vae_(vae) {
  if (!options.predictor.empty()) {
    other_.emplace(other_model_.emplace(properties::in_full_precision({options.predictor}), runtime));
    require(other_->can_predict(), "--predictor: that run was trained without any Tc");
    read_conditions(options.conditions);
  }
  if (options.target_tc) aim_at("tc", *options.target_tc, "--target-tc");
  if (options.target) {
    const auto [name, value] = name_and_value(*options.target, "--target");
    aim_at(name, value, "--target");
  }
  improvement_ = properties::Improvement::of(predictor(), options.direction, [&](const chem::Formula& formula) {
    const chem::ElementSet elements = chem::elements_of(formula);
    return (rules.required & ~elements).none() && (rules.forbidden & elements).none();
  });
}

void Steering::read_conditions(const Strings& settings) {
  const Strings& names = predictor().table.conditions;
  conditions_.assign(names.size(), NAN);
  for (const std::string& setting : settings) {
    if (std::ranges::count(names, setting) > 0) {  // A category.
      const std::string column = setting.substr(0, setting.find('=') + 1);
      for (size_t i = 0; i < names.size(); ++i) {
        if (names[i].starts_with(column)) conditions_[i] = names[i] == setting ? 1 : 0;
      }
      continue;
    }
    const auto [name, value] = name_and_value(setting, "--condition");
    const auto found = std::ranges::find(names, name);
    require(found != names.end(), "--condition: the predictor has the conditions [", join(names, ", "), "], and not '",
            name, "'");
    conditions_[found - names.begin()] = value;
  }
  for (size_t i = 0; i < names.size(); ++i)
    require(!std::isnan(conditions_[i]), "the predictor needs --condition '", names[i], "=VALUE'");
}

void Steering::aim_at(const std::string& name, double value, const char* flag) {
  target_ = predictor().target_named(name, flag);
  wanted_ = value;
  const std::vector<double> values = predictor().learned_values(target_);
  if (const auto [lowest, highest] = std::ranges::minmax(values); value < lowest || value > highest) {
    const chem::Table& table = predictor().table;
    log::warning(flag, " ", value, " lies outside the training rows' ", table.targets[target_].title(), ", ", lowest,
                 " to ", highest, spaced_unit(table.targets[target_]), "; the candidates are merely the nearest to it");
  }
}

chem::Rows Steering::under_conditions(const Formulas& formulas) const {
  chem::Rows rows = rows_of(formulas);
  for (chem::Row& row : rows) row.conditions = conditions_;
  return rows;
}

std::vector<double> Steering::costs(const Formulas& formulas, bool as_unmeasured) const {
  const chem::Rows rows = under_conditions(formulas);
  const properties::Predictions all = predictor().predict(rows);
  std::vector<double> each(formulas.size());
  for (size_t i = 0; i < each.size(); ++i)
    each[i] = !improvement_   ? std::abs(all[target_][i].value - wanted_.value())
              : as_unmeasured ? -improvement_->log_expected(all, i)
                              : -improvement_->log_expected(rows[i], all, i);
  return each;
}

void Steering::log_result(double least, double greatest) const {
  if (!wanted_) return;
  const chem::Table& table = predictor().table;
  log::info("the candidates' predicted ", table.targets[target_].title(), " misses the target by ",
            concat(std::setprecision(2), least, " to ", greatest), spaced_unit(table.targets[target_]));
}

Strings Steering::columns() const {
  Strings names = other_ ? properties::prediction_columns(other_->table) : Strings();
  // The VAE's own columns have these names already.
  for (std::string& name : names) name.insert(0, name.starts_with("tc_") ? "predictor_" : "");
  if (improvement_) names.emplace_back("expected_improvement");
  return names;
}

Strings Steering::cells(const Formulas& formulas) const {
  Strings lines(formulas.size());
  if (columns().empty()) return lines;
  const chem::Rows rows = under_conditions(formulas);
  const properties::Predictions all = predictor().predict(rows);
  for (size_t i = 0; i < lines.size(); ++i) {
    if (other_) lines[i] = properties::prediction_cells(other_->table, all, i);
    if (improvement_) lines[i] += concat(",", improvement_->expected(rows[i], all, i));
  }
  return lines;
}

}  // namespace keel::tasks::vae
