#include "chem/variations.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <unordered_map>

#include "chem/magpie.hpp"

namespace keel::chem {
namespace {

constexpr size_t kSimilarStandIns = 10;
constexpr double kWeightOfSimilarity = 0.3;
constexpr double kShareOfTwoChanges = 0.3;
constexpr double kShareOfReplacing = 0.45;
constexpr double kShareOfDoping = 0.45;
constexpr std::array kDopedShares{0.05, 0.1, 0.1, 0.2, 0.2, 0.3, 0.5};

Term term_of(int element, double amount) {
  const double unit = amount < 0.01 ? 1e-4 : amount < 1 ? 1e-3 : 1e-2;
  const std::string digits = amount_digits(std::max(std::round(amount / unit), 1.0) * unit);
  return {element, digits, std::stod(digits)};
}

}  // namespace

std::vector<int> similar_elements(int element, const ElementSet& among, size_t count) {
  std::vector<int> others;
  for (int other = 1; other <= kElementCount; ++other) {
    if (among[other - 1] && other != element) others.push_back(other);
  }
  std::array<double, kElementCount + 1> distances{};
  for (size_t property = 0; property < element_properties(element).size(); ++property) {
    const auto difference = [&](int other) {
      return element_properties(other)[property] - element_properties(element)[property];
    };
    double mean = 0;
    double square = 0;
    for (const int other : others) {
      mean += difference(other) / static_cast<double>(others.size());
      square += std::pow(difference(other), 2) / static_cast<double>(others.size());
    }
    for (const int other : others)
      distances.at(other) += std::pow(difference(other), 2) / (square - mean * mean + 1e-9);
  }
  std::ranges::stable_sort(others, {}, [&](int other) { return distances.at(other); });
  others.resize(std::min(others.size(), count));
  return others;
}

Variations::Variations(const std::vector<Formula>& known) {
  std::unordered_map<ElementSet, ElementSet> beside;  // For some elements, those that complete a known set of them.
  ElementSet all;
  for (const Formula& formula : known) {
    const ElementSet elements = elements_of(formula);
    all |= elements;
    for (int i = 0; i < kElementCount; ++i) {
      if (elements[i]) beside[ElementSet(elements).reset(i)].set(i);
    }
  }
  for (const auto& [rest, alike] : beside) {
    for (int i = 0; i < kElementCount; ++i) {
      for (int j = 0; alike[i] && j < kElementCount; ++j)
        stand_ins_.at(i).at(j) += alike[j] && j != i ? 1 / static_cast<double>(alike.count()) : 0;
    }
  }
  for (int element = 1; element <= kElementCount; ++element) {
    auto& weights = stand_ins_.at(element - 1);
    for (const int other : similar_elements(element, all, kSimilarStandIns))
      weights.at(other - 1) += kWeightOfSimilarity;
    std::partial_sum(weights.begin(), weights.end(), weights.begin());
  }
}

void Variations::change(Formula& formula, Random& random) const {
  const auto site = formula.begin() + random.below(std::ssize(formula));
  const auto& sums = stand_ins_.at(site->element - 1);
  const auto drawn = static_cast<int>(std::ranges::upper_bound(sums, random.uniform() * sums.back()) - sums.begin());
  const double kind = random.uniform();
  if (kind >= kShareOfReplacing + kShareOfDoping) {
    if (formula.size() < 3) return;
    // A dopant is usually written beside its host, which gets its place back.
    const auto host = site == formula.begin() ? site + 1 : site - 1;
    const double sum = host->amount + site->amount;
    if (std::abs(sum - std::round(sum)) < 1e-6 && site->amount < 1) *host = term_of(host->element, sum);
    formula.erase(site);
  } else if (drawn < kElementCount && !elements_of(formula)[drawn]) {
    if (kind < kShareOfReplacing) {
      site->element = drawn + 1;
      return;
    }
    const Term dopant = term_of(drawn + 1, site->amount * kDopedShares.at(random.below(kDopedShares.size())));
    *site = term_of(site->element, site->amount - dopant.amount);
    formula.insert(site + 1, dopant);
  }
}

Formula Variations::of(Formula parent, Random& random) const {
  std::erase_if(parent, [](const Term& term) { return term.amount == 0; });
  if (random.uniform() < kShareOfTwoChanges) change(parent, random);
  change(parent, random);
  return parent;
}

}  // namespace keel::chem
