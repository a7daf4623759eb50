#include "chem/variations.hpp"

#include <gmock/gmock.h>

#include "chem/shorthand.hpp"

namespace keel::chem {
namespace {

Formula formula_of(const char* text) { return parse_formula(text).formula.value(); }

TEST(Variations, KeepTheSitesAndPreferWhatTheTableExchanges) {
  const Variations variations(
      {formula_of("Nb3Sn"), formula_of("Nb3Al"), formula_of("V3Sn"), formula_of("V3Al"), formula_of("KCl")});
  Random random{1};
  std::map<std::string, int> counts;
  for (int i = 0; i < 5000; ++i) {
    const Formula formula = variations.of(formula_of("Nb3Sn"), random);
    ++counts[to_string(formula)];
    EXPECT_EQ(elements_of(formula).count(), formula.size());
    EXPECT_EQ(parse_formula(to_string(formula)).formula, formula);
  }
  EXPECT_GT(counts["V3Sn1"], 2 * counts["K3Sn1"]);
  EXPECT_GT(counts["Nb3Sn0.9Al0.1"], 0);
  EXPECT_THAT(similar_elements(atomic_number("Sr"), ElementSet().set(), 2),
              ::testing::UnorderedElementsAre(atomic_number("Ca"), atomic_number("Ba")));
}

TEST(WrittenFormula, IsRefusedIfItIsANameOrLacksAnAmount) {
  const auto reason = [](const char* text) { return parse_written_formula(text, {}).reason; };
  for (const char* text : {"SUS304", "Ti64", "PVDF", "SBN", "PVC", "Al7075"})
    EXPECT_EQ(reason(text), "nickname") << text;
  for (const char* text : {"YBa2Cu3O", "Hg0.9Au0.1Ba2Ca2Cu3O", "Bi2Sr2CaCu2O", "La0.7Sr0.3MnO", "BaTiO"})
    EXPECT_EQ(reason(text), "unknown_amount") << text;
  for (const char* text : {"Sr x = 0.14", "La1.85Sr0.15CuO4 x=0.2"}) EXPECT_EQ(reason(text), "ambiguous") << text;
  for (const char* text : {"LaFeAsO", "Cu2O", "BaTi2Sb2O", "Zr4Rh2O", "Sr3SnO", "LaCuSeO", "KOH", "PON", "C60", "Si46",
                           "Fe100", "S8", "YB66", "La2-xSrxCuO4 (x=0.15, y=0)"})
    EXPECT_EQ(reason(text), "") << text;
}

}  // namespace
}  // namespace keel::chem
