#include <set>

#include "support/csv.hpp"

namespace keel::testing {
namespace {

using ::testing::Each;

class Candidates : public Program {
 protected:
  /// A model that has learned three families well enough to reconstruct them.
  [[nodiscard]] ChildResult learn_families() const {
    std::string table = "formula,tc,split\n";
    for (int i = 1; i <= 9; ++i) {
      for (const char* part : {"train", "val"})
        table += concat("Nb", i, "Ti1,", i, ",", part, "\nMg", i, "B2,3", i, ",", part, "\nCu", i, "O3,9", i, ",", part,
                        "\n");
    }
    folder.write("own.csv", table);
    folder.write("own.yaml", R"(task: formula_vae
data: {path: own.csv}
model: {width: 32, heads: 1, layers: 1, encoder_layers: 1, feed_forward: 64, latent: 16, memory_tokens: 2,
        max_elements: 3, max_digits: 3, max_tokens: 8}
scheduled_sampling: {mode: off}
train: {steps: 300, batch_size: 27, warmup_steps: 10, lr: 1e-2, final_lr_share: 0.01}
)");
    return train("own", "run");
  }

  [[nodiscard]] PrintedTable generate(const std::string& flags) const {
    return PrintedTable(keel("generate run " + flags + device()));
  }
};

TEST_F(Candidates, AreWellFormedEvenFromAnUntrainedModel) {
  ASSERT_TRUE(exits(train("vae", "run"), 0));
  const ChildResult result = keel("generate run --count 300 --require Fe,Se --forbid As --forbid O");
  EXPECT_TRUE(exits(result, 0, {"a model's guesses"}));
  const PrintedTable table(result);
  ASSERT_EQ(table["formula"].size(), 300);
  EXPECT_THAT(table["formula"], Each(AllOf(HasSubstr("Fe"), HasSubstr("Se"), Not(ContainsRegex("(As|O)[0-9]")))));
  EXPECT_THAT(table["note"], Each("a model's guess from synthetic data"));

  folder.write("candidates.csv", result.out);
  const PrintedTable again(keel("predict run candidates.csv --strict"));
  for (const char* column : {"tc_predicted", "tc_low", "tc_high", "unseen_elements"})
    EXPECT_EQ(again[column], table[column]) << column;
}

TEST_F(Candidates, FollowFromTheSeedWithOrWithoutTheCache) {
  ASSERT_TRUE(exits(train("vae", "run"), 0));
  const Strings first = generate("")["formula"];
  EXPECT_EQ(first.size(), 20);
  EXPECT_EQ(generate("--no-cache")["formula"], first);
  EXPECT_NE(generate("--seed 2")["formula"], first);
  EXPECT_THAT(generate("--max-tokens 2")["formula"], Each(ContainsRegex("^[A-Z][a-z]?[1-9]$")));
}

TEST_F(Candidates, ForATargetHaveNoUnseenElementThatWasNotAskedFor) {
  ASSERT_TRUE(exits(train("vae", "run"), 0));
  EXPECT_THAT(generate("--require Pu")["unseen_elements"], Not(Each("Pu")));
  EXPECT_THAT(generate("--require Pu --target-tc 10 --count 5")["unseen_elements"],
              AllOf(::testing::SizeIs(5), Each("Pu")));
}

TEST_F(Candidates, GoWhereTheyAreSteered) {
  ASSERT_TRUE(exits(learn_families(), 0));
  const PrintedTable same = generate("--near Mg4B2 --spread 0 --temperature 0 --count 1");
  EXPECT_THAT(same["formula"], ElementsAre("Mg4B2"));
  for (const auto& [column, cell] : {std::pair{"new_composition", "false"},
                                     {"new_element_set", "false"},
                                     {"nearest_known", "Mg4B2"},
                                     {"nearest_distance", "0.0000"},
                                     {"nearest_tc", "34"},
                                     {"charge_balance", "not_ionic"}})
    EXPECT_THAT(same[column], ElementsAre(cell));

  const Strings line = generate("--between Nb3Ti Cu7O3 --spread 0 --temperature 0 --count 15")["formula"];
  EXPECT_EQ(line.front(), "Nb3Ti1");
  EXPECT_EQ(line.back(), "Cu7O3");

  for (const double target : {5, 35, 95}) {
    EXPECT_THAT(generate(concat("--count 4 --target-tc ", target)).numbers("tc_predicted"),
                AllOf(::testing::SizeIs(4), Each(::testing::DoubleNear(target, 6))));
  }
  EXPECT_TRUE(exits(keel("generate run --target-tc 300"), 0, {"outside the training rows' Tc, 1 to 99 K"}));

  const PrintedTable fresh = generate("--only-new --count 10");
  const Strings formulas = fresh["formula"];
  EXPECT_THAT(fresh["new_composition"], Each("true"));
  EXPECT_EQ(std::set(formulas.begin(), formulas.end()).size(), 10);
  EXPECT_TRUE(
      exits(keel("generate run --only-new --near Mg4B2 --spread 0 --temperature 0"), 0, {"fewer than --count"}));
}

TEST_F(Candidates, KeepTheirDistanceAndCancelTheirCharges) {
  ASSERT_TRUE(exits(train("vae", "run"), 0));
  const std::string oxides = "--require Fe,O --count 30 --max-tokens 4";
  EXPECT_THAT(generate(oxides)["charge_balance"], ::testing::Contains("unbalanced"));
  EXPECT_THAT(generate(oxides + " --charge-neutral")["charge_balance"], Each("neutral"));
  EXPECT_THAT(generate(oxides + " --charge-neutral --mixed-valence")["charge_balance"],
              AllOf(Not(::testing::Contains("unbalanced")), ::testing::Contains("mixed_valence")));

  const PrintedTable spaced = generate(oxides + " --min-distance 0.1 --maximize tc");
  EXPECT_THAT(spaced.numbers("nearest_distance"), Each(::testing::Ge(0.1)));
  EXPECT_TRUE(std::ranges::is_sorted(spaced.numbers("expected_improvement"), std::greater{}));
  std::set<double> iron;
  for (const std::string& formula : spaced["formula"]) {
    const double amount = formula.at(formula.find("Fe") + 2) - '0';
    iron.insert(amount / (amount + formula.at(formula.find('O') + 1) - '0'));
  }
  EXPECT_GE(iron.size(), 4);
  EXPECT_EQ(iron.size(), spaced["formula"].size());
  EXPECT_EQ(std::ranges::adjacent_find(iron, [](double a, double b) { return b - a < 0.0999; }), iron.end());
}

TEST_F(Candidates, ImpossibleRequestsAreRefused) {
  ASSERT_TRUE(exits(train("vae", "run"), 0));
  ASSERT_TRUE(exits(train("lm", "lm"), 0));
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"run --require Fe --forbid Fe", "both required and forbidden"},
      {"run --require fe", "'fe' is no element"},
      {"run --near YBa2Cu3O7-x", "--near 'YBa2Cu3O7-x'"},
      {"run --between MgB2 HHeLiBeBC", "model.max_elements is 5"},
      {"run --near MgB2 --between Nb Ti", "excludes"},
      {"run --target-tc nan", "--target-tc"},
      {"run --max-tokens 99", "model.max_tokens is 18"},
      {"run --prompt Mg", "--prompt is for a language model"},
      {"lm --target-tc 40", "is a language model"},
  };
  for (const auto& [arguments, phrase] : cases) {
    const ChildResult result = keel("generate " + arguments);
    EXPECT_TRUE(exits(result, 2, {phrase})) << arguments;
    EXPECT_EQ(result.out, "");
  }
}

using CandidatesGpu = Candidates;

TEST_F(CandidatesGpu, DecodeALatentInAnyPrecision) {
  ASSERT_TRUE(exits(learn_families(), 0));
  for (const std::string precision : {"fp32", "bf16"}) {
    EXPECT_THAT(generate("--near Mg4B2 --spread 0 --temperature 0 --set train.precision=" + precision)["formula"],
                Each("Mg4B2"));
  }
}

}  // namespace
}  // namespace keel::testing
