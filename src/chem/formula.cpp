#include "keel/chem/formula.hpp"

#include <cmath>
#include <set>

#include "keel/core/error.hpp"

namespace keel::chem {

std::string to_string(const Formula& formula) {
  std::string text;
  for (const Term& term : formula) text.append(element_symbol(term.element)).append(term.digits);
  return text;
}

std::array<double, kElementCount> fractions(const Formula& formula) {
  std::array<double, kElementCount> shares{};
  double total = 0;
  for (const Term& term : formula) {
    shares.at(static_cast<size_t>(term.element) - 1) += term.amount;
    total += term.amount;
  }
  if (!(total > 0)) throw InputError("the formula '", to_string(formula), "' has no atoms");
  for (double& share : shares) share /= total;
  return shares;
}

std::string element_set(const Formula& formula) {
  std::set<std::string> symbols;
  for (const Term& term : formula) {
    if (term.amount > 0) symbols.emplace(element_symbol(term.element));
  }
  return join({symbols.begin(), symbols.end()}, "-");
}

std::string composition_key(const Formula& formula) {
  const auto shares = fractions(formula);
  std::string key;
  for (int i = 0; i < kElementCount; ++i) {
    if (shares[i] > 0) key.append(element_symbol(i + 1)).append(std::to_string(std::llround(shares[i] * 1e9)));
  }
  return key;
}

}  // namespace keel::chem
