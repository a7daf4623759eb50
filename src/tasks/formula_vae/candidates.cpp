#include "tasks/formula_vae/candidates.hpp"

#include <ATen/ATen.h>

#include <numeric>
#include <set>

#include "chem/charge.hpp"
#include "chem/variations.hpp"
#include "core/log.hpp"
#include "tasks/formula_vae/prior.hpp"

namespace keel::tasks::vae {
namespace {

constexpr int64_t kDrawsPerTargetedCandidate = 8;
constexpr int64_t kFewestDrawsToImprove = 2048;
constexpr int64_t kMostRounds = 24;
constexpr int64_t kSmallestRound = 256;
constexpr int64_t kLatentsAtOnce = 1 << 16;
constexpr size_t kFewestStarts = 30;
constexpr int kVariationAttempts = 100;

using Places = std::vector<int64_t>;

bool is_unbalanced(const chem::Formula& formula) {
  return chem::charge_balance(formula) == chem::ChargeBalance::unbalanced;
}

Formulas distinct_training_formulas(const chem::Table& table) {
  std::unordered_set<std::string> seen;
  Formulas formulas;
  for (const chem::Row& row : table.rows) {
    if (row.split == chem::Split::train && seen.insert(chem::to_string(row.formula)).second)
      formulas.push_back(row.formula);
  }
  return formulas;
}

template <typename Item>
std::vector<Item> items_at(const std::vector<Item>& items, const Places& places) {
  std::vector<Item> chosen;
  chosen.reserve(places.size());
  for (const int64_t place : places) chosen.push_back(items[place]);
  return chosen;
}

/// The places of the `count` smallest keys, smallest first.
Places smallest(const std::vector<double>& keys, size_t count) {
  Places order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int64_t place) { return keys[place]; });
  order.resize(std::min(count, order.size()));
  return order;
}

/// The training formulas that break the fewest rules on elements; with a goal, the best twentieth of them.
Places starting_points(const Steering& steering, const Formulas& training, const CandidateRequest& request) {
  const chem::FormulaRules& rules = request.decoding.rules;
  Places starts;
  size_t fewest = SIZE_MAX;
  for (int64_t i = 0; i < std::ssize(training); ++i) {
    const chem::ElementSet elements = chem::elements_of(training[i]);
    // The decoder finds a stand-in for a forbidden element, but can only tack a missing one on.
    const size_t broken = 2 * (rules.required & ~elements).count() + (rules.forbidden & elements).count();
    if (broken < fewest) starts.clear();
    fewest = std::min(fewest, broken);
    if (broken == fewest) starts.push_back(i);
  }
  if (fewest > 0)
    log::warning("no training formula has the elements asked for, so these are far from what the model knows");
  if (!steering.has_goal()) return starts;
  return items_at(starts, smallest(steering.costs(items_at(training, starts), /*as_unmeasured=*/true),
                                   std::max(starts.size() / 20, kFewestStarts)));
}

/// Picking by a prediction must not pick elements that it knows nothing of, unless they were asked for.
chem::ElementSet shunned_elements(const Steering& steering, const CandidateRequest& request) {
  if (!steering.has_goal()) return {};
  chem::ElementSet welcome = steering.predictor().known.trained_elements() | request.decoding.rules.required;
  for (const chem::Formula& anchor : request.anchors) welcome |= chem::elements_of(anchor);
  return ~welcome;
}

/// Draws formulas as a request asks, any number at a time.
class CandidateSource {
 public:
  CandidateSource(const TrainedVae& run, const Steering& steering, const Formulas& training,
                  const CandidateRequest& request)
      : run_(run),
        request_(request),
        prior_(run.model.latents(training)),
        variations_(training),
        random_({request.seed}) {
    const Places starts = request.anchors.empty() ? starting_points(steering, training, request) : Places();
    anchors_ =
        starts.empty() ? run.model.latents(request.anchors) : prior_.latents().index_select(0, at::tensor(starts));
    std::map<std::string, Formulas> by_set;
    for (const chem::Formula& parent : request.parents.empty() ? items_at(training, starts) : request.parents)
      by_set[chem::element_set(parent)].push_back(parent);
    // A family with many rows deserves more variations, but not in proportion.
    for (auto& [name, family] : by_set) {
      turns_.insert(turns_.end(), std::llround(std::sqrt(family.size())), std::ssize(families_));
      families_.push_back(std::move(family));
    }
    for (const chem::Formula& formula : training) tried_.insert(chem::elements_of(formula));
  }

  Formulas draw(int64_t count) {
    Formulas formulas;
    for (const at::Tensor& along : at::linspace(0, 1, count + 2).slice(0, 1, -1).split(kLatentsAtOnce)) {
      Places varied;
      Formulas variations;
      Places others;
      for (int64_t i = 0; i < along.size(0); ++i) {
        const bool varies =
            !families_.empty() && request_.varied_share > 0 && random_.uniform() < request_.varied_share;
        std::optional<chem::Formula> variation = varies ? new_variation() : std::nullopt;
        (variation ? varied : others).push_back(i);
        if (variation) variations.push_back(*std::move(variation));
      }
      const at::Tensor latents = at::empty({along.size(0), anchors_.size(1)});
      if (!varied.empty()) latents.index_copy_(0, at::tensor(varied), run_.model.latents(variations));
      if (!others.empty()) {
        const at::Tensor places = at::tensor(others);
        latents.index_copy_(0, places, prior_.around(centres(along.index_select(0, places)), request_.spread, random_));
      }
      std::ranges::move(run_.model.decode(latents, request_.decoding, random_), std::back_inserter(formulas));
    }
    return formulas;
  }

 private:
  /// One for each of `along`, which says where on the line between two anchors it lies, if there is such a line.
  at::Tensor centres(const at::Tensor& along) {
    if (request_.anchors.size() == 2) return at::lerp(anchors_[0], anchors_[1], along.unsqueeze(1));
    Places places(along.size(0));
    for (int64_t& place : places) place = random_.below(anchors_.size(0));
    return anchors_.index_select(0, at::tensor(places));
  }

  /// With an element set that no training formula and no earlier variation has. Its charges can cancel, unless those
  /// of its parent cannot either, as in many metals.
  std::optional<chem::Formula> new_variation() {
    const chem::FormulaRules& rules = request_.decoding.rules;
    for (int attempt = 0; attempt < kVariationAttempts; ++attempt) {
      const Formulas& family = families_[turns_[random_.below(std::ssize(turns_))]];
      const chem::Formula& parent = family[random_.below(std::ssize(family))];
      chem::Formula formula = variations_.of(parent, random_);
      const chem::ElementSet elements = chem::elements_of(formula);
      if (tried_.contains(elements) || (rules.required & ~elements).any() || (rules.forbidden & elements).any() ||
          chem::exceeded_limit(formula, run_.config.data.table) || (is_unbalanced(formula) && !is_unbalanced(parent)))
        continue;
      tried_.insert(elements);
      return formula;
    }
    return std::nullopt;
  }

  const TrainedVae& run_;
  const CandidateRequest& request_;
  LatentPrior prior_;
  at::Tensor anchors_;
  chem::Variations variations_;
  std::vector<Formulas> families_;  // The parents, by element set.
  Places turns_;
  std::unordered_set<chem::ElementSet> tried_;
  Random random_;
};

bool is_known(const chem::Formula& formula, const chem::KnownFormulas& known, const CandidateRequest& request) {
  return (request.only_new && known.has_composition(formula)) ||
         (request.min_distance > 0 && known.nearest(formula).distance < request.min_distance);
}

/// The first `count` of `order` that keep their distance from those before them.
Places spaced(const Formulas& pool, const Places& order, const CandidateRequest& request) {
  Places chosen;
  for (const int64_t place : order) {
    if (std::ssize(chosen) == request.count) break;
    const auto is_near = [&](int64_t other) {
      return distance_between(pool[place], pool[other]) < request.min_distance;
    };
    if (request.min_distance == 0 || std::ranges::none_of(chosen, is_near)) chosen.push_back(place);
  }
  return chosen;
}

}  // namespace

Formulas draw_candidates(const TrainedVae& run, const Steering& steering, const CandidateRequest& request) {
  CandidateSource source(run, steering, distinct_training_formulas(run.table), request);
  if (!request.only_new && request.min_distance == 0 && !request.worst_balance && !steering.has_goal())
    return source.draw(request.count);

  const chem::ElementSet shunned = shunned_elements(steering, request);
  const std::set known =
      request.known != nullptr ? std::set{request.known} : std::set{&run.known, &steering.predictor().known};
  const auto is_wanted = [&](const chem::Formula& formula) {
    return (chem::elements_of(formula) & shunned).none() &&
           (!request.worst_balance || chem::charge_balance(formula) <= request.worst_balance) &&
           std::ranges::none_of(known,
                                [&](const chem::KnownFormulas* rows) { return is_known(formula, *rows, request); });
  };
  const bool on_line = request.anchors.size() == 2;
  const int64_t round = on_line ? request.count : std::max(request.count, kSmallestRound);
  const int64_t least_draws = std::max(steering.has_goal() ? request.count * kDrawsPerTargetedCandidate : 0,
                                       steering.seeks_improvement() ? kFewestDrawsToImprove : 0);
  Formulas pool;
  std::vector<double> costs;  // All 0 without a goal.
  std::vector<double> places_in_round;
  std::unordered_set<std::string> seen;
  Places chosen;
  int64_t draws = 0;
  while (draws < kMostRounds * round && (std::ssize(chosen) < request.count || draws < least_draws)) {
    const int64_t lacking = std::max(2 * (request.count - std::ssize(chosen)), kSmallestRound);
    const Formulas formulas = source.draw(on_line || draws < least_draws ? round : std::min(round, lacking));
    draws += std::ssize(formulas);
    Formulas kept;
    for (size_t i = 0; i < formulas.size(); ++i) {
      if (!seen.insert(chem::composition_key(formulas[i])).second || !is_wanted(formulas[i])) continue;
      kept.push_back(formulas[i]);
      places_in_round.push_back(static_cast<double>(i));
    }
    std::ranges::copy(steering.has_goal() ? steering.costs(kept) : std::vector<double>(kept.size()),
                      std::back_inserter(costs));
    std::ranges::move(kept, std::back_inserter(pool));
    chosen = spaced(pool, smallest(costs, costs.size()), request);
  }
  const bool is_short = std::ssize(chosen) < request.count;
  log::write(
      is_short ? log::Level::warning : log::Level::info,
      concat(with_commas(draws), " draws gave ", with_commas(is_short ? std::ssize(chosen) : std::ssize(pool)),
             request.only_new ? " new" : "", " compositions", is_short ? ", fewer than --count; raise --spread" : ""));
  if (!steering.has_goal()) {  // This keeps the order along a line.
    std::ranges::stable_sort(chosen, {}, [&](int64_t place) { return places_in_round[place]; });
  } else if (!chosen.empty()) {
    steering.log_result(costs[chosen.front()], costs[chosen.back()]);
  }
  return items_at(pool, chosen);
}

}  // namespace keel::tasks::vae
