// keel eval --rediscover: how many formulas that the run never saw are among its candidates. The search is over before
// the list is compared with it.

#include <iostream>

#include "chem/variations.hpp"
#include "core/log.hpp"
#include "tasks/formula_vae/candidates.hpp"

namespace keel::tasks::vae {
namespace {

constexpr size_t kSimilarElements = 10;
constexpr int64_t kDrawsPerSubstitution = 50;

/// The training formulas with at least the median Tc, or all if there is none.
Formulas promising_formulas(const TrainedVae& run) {
  std::vector<double> values = run.learned_values(0);
  std::ranges::sort(values);
  chem::Rows rows = run.training_rows();
  if (!values.empty())
    std::erase_if(rows, [&](const chem::Row& row) { return row.value() < values[values.size() / 2]; });
  return formulas_of(rows);
}

/// Distinct new compositions, each of which replaces one element of a parent by a similar one.
Formulas substitutions(const Formulas& parents, const chem::KnownFormulas& known, int64_t count) {
  std::array<std::vector<int>, chem::kElementCount + 1> similar;
  for (int element = 1; element <= chem::kElementCount; ++element)
    similar.at(element) = chem::similar_elements(element, known.trained_elements(), kSimilarElements);
  Random random{1};
  std::unordered_set<std::string> seen;
  Formulas found;
  for (int64_t draw = 0; draw < kDrawsPerSubstitution * count && std::ssize(found) < count; ++draw) {
    chem::Formula formula = parents[random.below(std::ssize(parents))];
    int& element = formula[random.below(std::ssize(formula))].element;
    if (similar.at(element).empty()) continue;
    element = similar.at(element)[random.below(std::ssize(similar.at(element)))];
    if (!known.has_composition(formula) && seen.insert(chem::composition_key(formula)).second) found.push_back(formula);
  }
  return found;
}

double share_found(const chem::Rows& wanted, const Formulas& candidates, std::string (*key)(const chem::Formula&)) {
  std::unordered_set<std::string> keys;
  for (const chem::Formula& formula : candidates) keys.insert(key(formula));
  const auto found =
      std::ranges::count_if(wanted, [&](const chem::Row& row) { return keys.contains(key(row.formula)); });
  return static_cast<double>(found) / static_cast<double>(wanted.size());
}

}  // namespace

void evaluate_rediscovery(const commands::EvalCommand& command, const RediscoveryOptions& own,
                          const RuntimeOptions& options) {
  const commands::TrainedModel trained(properties::without_input_settings(command.model), options);
  const TrainedVae run(trained);
  const chem::Table wanted = run.read_queries(own.file, command.model.overrides);
  // Test rows are in the run's table, and may be on the list. So neither search may know of them, even to avoid them.
  chem::Table seen = run.seen;
  std::erase_if(seen.rows, [](const chem::Row& row) { return row.split == chem::Split::test; });
  const chem::KnownFormulas known(seen);
  for (const chem::Row& row : wanted.rows) {
    require(!known.has_composition(row.formula), wanted.source, ":", row.line, ": the run has seen '", row.text,
            "' in training or validation, so finding it would prove nothing. Remove such rows");
  }

  const VaeModelConfig& model = run.config.model;
  const CandidateRequest request{.count = own.count,
                                 .only_new = true,
                                 .varied_share = 1,
                                 .parents = promising_formulas(run),
                                 .known = &known,
                                 .decoding = {{model.max_elements, model.max_digits, model.max_tokens}}};
  const auto print = [&](const char* method, const Formulas& candidates) {
    run::Metrics line;
    line.set("method", method)
        .set("candidates", std::ssize(candidates))
        .set("formulas", std::ssize(wanted.rows))
        .set("compositions", share_found(wanted.rows, candidates, chem::composition_key))
        .set("element_sets", share_found(wanted.rows, candidates, chem::element_set));
    std::cout << (command.json ? line.json() : line.text()) << "\n" << std::flush;
  };
  print("model", draw_candidates(run, Steering(run, {}, request.decoding.rules, options), request));
  print("substitution", substitutions(request.parents, known, own.count));
}

}  // namespace keel::tasks::vae
