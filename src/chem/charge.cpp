#include "chem/charge.hpp"

#include <algorithm>
#include <iterator>
#include <span>
#include <sstream>

#include "chem/magpie.hpp"
#include "core/strings.hpp"

namespace keel::chem {
namespace {

/// In charges per atom. It forgives the rounding of 1/3 to 0.333, but not a doping of one percent.
constexpr double kChargeTolerance = 2e-4;

/// By falling electronegativity.
constexpr std::array<std::string_view, 11> kAnions = {"F", "O", "Cl", "N", "Br", "I", "S", "Se", "P", "As", "Te"};

/// The oxidation states that are usual in solids, ascending, each list with the elements that have it.
constexpr std::array<std::pair<std::string_view, std::string_view>, 26> kUsualStates = {{
    {"0", "He Ne Ar Kr Xe Rn"},
    {"1", "Li Na K Rb Cs Fr"},
    {"2", "Be Mg Ca Sr Ba Ra Zn Cd"},
    {"3", "B Al Ga Sc Y La Nd Pm Gd Dy Ho Er Tm Lu Ac"},
    {"4", "Zr Hf Th"},
    {"-1", "F"},
    {"-2", "O"},
    {"-1 1", "H"},
    {"-1 1 3 5 7", "Cl Br I At"},
    {"-2 4 6", "S Se Te Po"},
    {"-3 3 5", "N P As Sb Bi"},
    {"-4 4", "C Si"},
    {"-4 2 4", "Ge"},
    {"2 4", "Sn Pb Pd Pt"},
    {"1 3", "In Tl Au"},
    {"1 2", "Ag Hg"},
    {"1 2 3", "Cu Ni"},
    {"2 3", "Sm Eu Yb"},
    {"3 4", "Ce Pr Tb Rh"},
    {"2 3 4", "Ti Fe Co"},
    {"2 3 4 5", "V Nb"},
    {"3 4 5", "Ta Ru Ir Pa"},
    {"2 3 4 5 6", "Cr Mo"},
    {"4 5 6", "W"},
    {"2 3 4 5 6 7", "Mn Tc Re Os"},
    {"3 4 5 6", "U Np Pu Am"},
}};

/// The commonest state of each element as a cation, where that is not 3.
constexpr std::array<std::pair<int, std::string_view>, 6> kCommonestStates = {{
    {0, "He Ne Ar Kr Xe Rn"},
    {1, "H Li Na K Rb Cs Fr Ag Au"},
    {2, "Be Mg Ca Sr Ba Ra Zn Cd Hg Cu Ni Co Fe Mn Pb Pd Pt"},
    {4, "Zr Hf Th Ti C Si Ge Sn Ce Ir U Np Pu Tc Os"},
    {5, "V Nb Ta Ru Pa"},
    {6, "Mo W Re"},
}};

template <typename Value>
std::vector<Value> values_in(std::string_view text) {
  std::istringstream in{std::string(text)};
  return {std::istream_iterator<Value>(in), {}};
}

const std::vector<int>& usual_states(int element) {
  static const auto table = [] {
    std::array<std::vector<int>, kElementCount> states;
    states.fill({3});  // From curium on.
    for (const auto& [list, symbols] : kUsualStates) {
      for (const std::string& symbol : values_in<std::string>(symbols))
        states.at(atomic_number(symbol) - 1) = values_in<int>(list);
    }
    return states;
  }();
  return table.at(element - 1);
}

/// Any of kAnions counts as an anion.
int commonest_state(int element) {
  static const auto table = [] {
    std::array<int, kElementCount> states{};
    states.fill(3);
    for (const auto& [state, symbols] : kCommonestStates) {
      for (const std::string& symbol : values_in<std::string>(symbols)) states.at(atomic_number(symbol) - 1) = state;
    }
    for (const std::string_view symbol : kAnions)
      states.at(atomic_number(symbol) - 1) = usual_states(atomic_number(symbol)).front();
    return states;
  }();
  return table.at(element - 1);
}

bool is_transition_metal(int element) {
  const double group = element_properties(element)[kGroup];
  return group >= 4 && group <= 11;
}

struct ChargeRange {
  double low;
  double high;
};

/// The charges that one element may contribute.
using ChargeChoices = std::vector<ChargeRange>;

/// Whether one choice per element, with `so_far`, makes a range that holds zero.
bool can_cancel(std::span<const ChargeChoices> elements, ChargeRange so_far) {
  ChargeRange reach = so_far;
  for (const ChargeChoices& choices : elements)
    reach = {reach.low + choices.front().low, reach.high + choices.back().high};
  if (reach.low > kChargeTolerance || reach.high < -kChargeTolerance) return false;
  return elements.empty() || std::ranges::any_of(elements[0], [&](const ChargeRange& choice) {
           return can_cancel(elements.subspan(1), {so_far.low + choice.low, so_far.high + choice.high});
         });
}

}  // namespace

ChargeBalance charge_balance(const Formula& formula) {
  const auto shares = fractions(formula);
  const auto anion =
      std::ranges::find_if(kAnions, [&](std::string_view symbol) { return shares[atomic_number(symbol) - 1] > 0; });
  if (anion == kAnions.end() || std::ranges::max(shares) == 1) return ChargeBalance::not_ionic;

  std::vector<ChargeChoices> whole;
  std::vector<ChargeChoices> mixed;  // Between two states, but not between anion and cation.
  for (int element = 1; element <= kElementCount; ++element) {
    const double share = shares[element - 1];
    if (share == 0) continue;
    ChargeChoices& states = whole.emplace_back();
    ChargeChoices& ranges = mixed.emplace_back();
    for (const int state : usual_states(element)) {
      if (state > 0 && element_symbol(element) == *anion) break;
      states.push_back({state * share, state * share});
      if (ranges.empty() || ranges.back().low < 0) ranges.push_back(states.back());
      ranges.back().high = state * share;
    }
  }
  if (!can_cancel(mixed, {0, 0})) return ChargeBalance::unbalanced;
  return can_cancel(whole, {0, 0}) ? ChargeBalance::neutral : ChargeBalance::mixed_valence;
}

std::optional<FormalCharge> formal_charge(const Formula& formula) {
  const auto shares = fractions(formula);
  FormalCharge charge;
  double metals = 0;
  for (int element = 1; element <= kElementCount; ++element) {
    const double share = shares[element - 1];
    if (share == 0) continue;
    charge.per_atom += share * commonest_state(element);
    if (commonest_state(element) < 0) charge.anion_share += share;
    if (is_transition_metal(element) && usual_states(element).size() > 1) metals += share;
  }
  if (charge.anion_share == 0 || std::ranges::max(shares) == 1) return std::nullopt;
  const double cations = 1 - charge.anion_share;
  charge.oxidation = -charge.per_atom / (metals > 0 ? metals : cations > 1e-9 ? cations : 1);
  return charge;
}

std::string family_of(const Formula& formula) {
  constexpr double kLeastShare = 0.1;  // Below it, an element is a dopant.
  static const std::map<std::string_view, const char*> compounds = {
      {"H", "hydrides"},   {"B", "borides"},  {"C", "carbides"},   {"N", "nitrides"},   {"O", "oxides"},
      {"F", "halides"},    {"Cl", "halides"}, {"Br", "halides"},   {"I", "halides"},    {"P", "phosphides"},
      {"As", "arsenides"}, {"S", "sulfides"}, {"Se", "selenides"}, {"Te", "tellurides"}};
  const auto shares = fractions(formula);
  std::pair<double, const char*> kind{kLeastShare, "alloys"};
  std::tuple<bool, double, std::string_view> metal;
  for (int element = 1; element <= kElementCount; ++element) {
    const double share = shares[element - 1];
    if (share == 0) continue;
    const std::string_view symbol = element_symbol(element);
    if (!compounds.contains(symbol)) {
      metal = std::max(metal, {is_transition_metal(element) && share >= kLeastShare, share, symbol});
    } else if (share > kind.first) {
      kind = {share, compounds.at(symbol)};
    }
  }
  return std::get<1>(metal) > 0 ? concat(std::get<2>(metal), ' ', kind.second) : "without a metal";
}

std::string_view charge_balance_name(ChargeBalance balance) {
  constexpr std::array<std::string_view, 4> kNames = {"not_ionic", "neutral", "mixed_valence", "unbalanced"};
  return kNames.at(static_cast<size_t>(balance));
}

}  // namespace keel::chem
