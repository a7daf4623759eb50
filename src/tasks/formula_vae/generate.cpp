#include <iostream>

#include "chem/charge.hpp"
#include "chem/shorthand.hpp"
#include "core/log.hpp"
#include "core/terminal.hpp"
#include "data/table/csv.hpp"
#include "properties/domain.hpp"
#include "tasks/formula_vae/candidates.hpp"
#include "tasks/formula_vae/commands.hpp"
#include "tasks/formula_vae/trained_vae.hpp"

namespace keel::tasks::vae {
namespace {

constexpr int64_t kUsualCandidates = 20;
// Candidates are held in memory, and with a target so are the several draws that each is chosen from.
constexpr int64_t kMostCandidates = 1'000'000;
constexpr int64_t kMostTargetedCandidates = 100'000;
constexpr int64_t kMostSpacedCandidates = 2000;  // Each is compared with all the others.
constexpr double kSpreadAlongALine = 0.5;        // A whole step would drown the line.

/// Each word may hold several symbols, between commas or spaces.
chem::ElementSet named_elements(const Strings& words, const char* flag) {
  std::string text = join(words, " ");
  std::ranges::replace(text, ',', ' ');
  std::istringstream in(text);
  chem::ElementSet elements;
  for (std::string symbol; in >> symbol;) {
    const int number = chem::atomic_number(symbol);
    require(number > 0, flag, ": '", symbol, "' is no element; expected symbols such as Fe,As, in their usual case");
    elements.set(number - 1);
  }
  return elements;
}

chem::Formula anchor_formula(const std::string& text, const char* flag, const chem::TableOptions& options) {
  const chem::ParsedFormula parsed = chem::parse_written_formula(text, {options.unknown_amounts});
  require(parsed.formula.has_value(), flag, " '", text, "': ", parsed.message);
  if (const auto problem = chem::exceeded_limit(*parsed.formula, options))
    throw InputError(flag, " '", text, "': ", problem->message);
  return *parsed.formula;
}

CandidateRequest candidate_request(const commands::GenerateCommand& command, const CandidateOptions& options,
                                   const TrainedVae& run) {
  const VaeModelConfig& model = run.config.model;
  const chem::FormulaRules rules{.max_elements = model.max_elements,
                                 .max_digits = model.max_digits,
                                 .max_tokens = command.max_tokens.value_or(model.max_tokens),
                                 .required = named_elements(options.required, "--require"),
                                 .forbidden = named_elements(options.forbidden, "--forbid")};
  require(rules.max_tokens <= model.max_tokens, "--max-tokens ", rules.max_tokens, ": model.max_tokens is ",
          model.max_tokens);
  rules.check();
  const ops::SamplingOptions sampling{command.temperature.value_or(1), command.top_k.value_or(0),
                                      command.top_p.value_or(1)};
  CandidateRequest request{.count = command.count.value_or(kUsualCandidates),
                           .only_new = options.only_new,
                           .min_distance = options.min_distance,
                           .spread = options.spread.value_or(options.between.empty() ? 1 : kSpreadAlongALine),
                           .varied_share = options.varied_share.value_or(options.spread ? 0 : kUsualVariedShare),
                           .decoding = {rules, sampling, !command.no_cache},
                           .seed = command.seed};
  if (options.charge_neutral)
    request.worst_balance = options.mixed_valence ? chem::ChargeBalance::mixed_valence : chem::ChargeBalance::neutral;
  if (options.near) request.anchors.push_back(anchor_formula(*options.near, "--near", run.config.data.table));
  for (const std::string& text : options.between)
    request.anchors.push_back(anchor_formula(text, "--between", run.config.data.table));
  return request;
}

void print_candidates(const Formulas& formulas, const TrainedVae& run, const Steering& steering) {
  const bool has_tc = run.can_predict();
  if (!has_tc) log::warning("the run was trained without any Tc, so none is predicted");
  const properties::Predictions predictions = has_tc ? run.predict(rows_of(formulas)) : properties::Predictions();
  const Strings steered_cells = steering.cells(formulas);
  const char* note = run.is_synthetic() ? "a model's guess from synthetic data" : "a model's guess";

  const TerminalEscaper escaper(std::cout);
  std::cout << "formula,tc_predicted,tc_low,tc_high,new_composition,new_element_set,nearest_known,nearest_distance,"
               "nearest_tc,charge_balance,unseen_elements,note";
  const std::vector<bool> is_far = has_tc ? properties::far_from_training(run, rows_of(formulas)) : std::vector<bool>();
  for (const std::string& column :
       steering.columns() + properties::above_zero_columns(run.table, predictions) + Strings{"far_from_training"})
    std::cout << ',' << table::csv_field(column);
  std::cout << '\n';
  std::unordered_set<std::string> compositions;
  int64_t new_compositions = 0;
  int64_t new_sets = 0;
  for (size_t i = 0; i < formulas.size(); ++i) {
    const chem::Formula& formula = formulas[i];
    const bool is_new = !run.known.has_composition(formula);
    const bool is_new_set = !run.known.has_element_set(formula);
    const auto [nearest, distance] = run.known.nearest(formula);
    std::cout << concat(std::boolalpha, chem::to_string(formula),
                        has_tc ? properties::prediction_cells(run.table, predictions, i) : ",,,", ",", is_new, ",",
                        is_new_set, ",", chem::to_string(nearest->formula), ",", fixed(distance, 4), ",",
                        nearest->value() ? shortest(nearest->values[0]) : "", ",",
                        chem::charge_balance_name(chem::charge_balance(formula)), ",",
                        run.known.unseen_elements(formula), ",", note, steered_cells[i],
                        properties::above_zero_cells(predictions, i),
                        !has_tc     ? ","
                        : is_far[i] ? ",true"
                                    : ",false",
                        "\n");
    compositions.insert(chem::composition_key(formula));
    new_compositions += is_new ? 1 : 0;
    new_sets += is_new_set ? 1 : 0;
  }
  log::info(with_commas(std::ssize(formulas)), " candidates: ", with_commas(std::ssize(compositions)), " distinct, ",
            with_commas(new_compositions), " with a new composition, ", with_commas(new_sets),
            " with a new set of elements");
  log::info("these are a model's guesses: nothing says that they are stable, can be made, or superconduct");
}

}  // namespace

void generate_formulas(const commands::GenerateCommand& command, const CandidateOptions& own,
                       const RuntimeOptions& options) {
  const auto require_at_most = [&](int64_t limit, const char* when) {
    require(command.count.value_or(0) <= limit, "--count: the limit is ", with_commas(limit), " formulas", when,
            "; for more, run again with another --seed");
  };
  if (own.min_distance > 0) require_at_most(kMostSpacedCandidates, " with --min-distance");
  if (own.target_tc) require_at_most(kMostTargetedCandidates, " with --target-tc");
  if (own.target || own.direction.maximize || own.direction.minimize)
    require_at_most(kMostTargetedCandidates, " with a target");
  require_at_most(kMostCandidates, "");
  const commands::TrainedModel trained(properties::in_full_precision(command.model), options);
  const TrainedVae run(trained);
  const CandidateRequest request = candidate_request(command, own, run);
  const Steering steering(run, own, request.decoding.rules, options);
  print_candidates(draw_candidates(run, steering, request), run, steering);
}

}  // namespace keel::tasks::vae
