#include "support/conversations.hpp"
#include "support/program.hpp"

namespace keel::testing {
namespace {

class Preferences : public ProgramWith<std::string> {
 protected:
  void SetUp() override {
    Program::SetUp();
    if (IsSkipped()) return;
    folder.write("chat.jinja", kPlainTemplate);
    folder.write("pairs.jsonl", preference_lines(80));
    ASSERT_TRUE(exits(train("lm", "base"), 0));
  }

  [[nodiscard]] static std::string tuning(const std::string& more = "") {
    return concat("--set train.init_from=base --set data.path=pairs.jsonl --set data.chat_template=chat.jinja ",
                  "--set train.lr=3e-3 --set train.steps=12 ",
                  GetParam() == "lora" ? "--set lora.rank=4 --set lora.dropout=0.1 --set train.lr=1e-2 " : "", more);
  }
};

KEEL_ON_BOTH_DEVICES(Preferences, "whole", "lora");

TEST_P(Preferences, AreLearnedAndTheRunResumesAndEvaluatesAsAnyOther) {
  const ChildResult whole = train("lm", "whole", tuning("--deterministic"));
  ASSERT_TRUE(exits(whole, 0, {"preference pairs (", "is preferred to"}));
  EXPECT_THAT(whole.out, HasSubstr("Held-out loss: 0.693 before"));
  EXPECT_THAT(events("whole"), IsEmpty());
  const std::vector<Json> lines = metrics("whole");
  EXPECT_NEAR(lines.at(1).at("loss").get<double>(), std::log(2), on_gpu() ? 0.02 : 1e-5);
  EXPECT_LT(lines.back().at("loss"), 0.6);
  EXPECT_EQ(lines.back().at("preference_accuracy"), 1);

  ASSERT_TRUE(exits(train("lm", "parts", tuning("--deterministic --stop-after 5")), 0));
  const ChildResult resumed = train("lm", "parts", tuning("--deterministic --resume"));
  EXPECT_THAT(resumed.err, Not(HasSubstr("scoring the preference pairs")));
  EXPECT_EQ(metrics("parts").back(), lines.back());

  // Without the stored margins, eval measures the weights that the run began with.
  const std::string eval = "eval parts --json --checkpoint last" + device();
  const double stored = Json::parse(keel(eval).out).at("loss");
  fs::remove(folder / "parts/reference.json");
  EXPECT_NEAR(Json::parse(keel(eval).out).at("loss").get<double>(), stored, 1e-6);
  EXPECT_NEAR(stored, lines.back().at("loss").get<double>(), 1e-6);
  EXPECT_TRUE(exits(train("lm", "parts", tuning("--resume --set train.steps=13")), 2, {"is missing from its folder"}));
}

TEST_P(Preferences, AFaultIsLocatedReplayedOrRolledBack) {
  EXPECT_TRUE(exits(train("lm", "run", tuning("--inject bad-token@3")), 3, {"pairs.jsonl:"}));
  EXPECT_TRUE(exits(keel("replay run/crashes/step-3" + device()), 0, {"token_bounds"}));
  EXPECT_TRUE(exits(train("lm", "back", tuning("--inject nan-weight@5 --set guards.recovery=rollback")), 0,
                    {"rolled back once"}));
  EXPECT_LT(metrics("back").back().at("loss"), std::log(2));
}

TEST_P(Preferences, DoNotMixWithOtherData) {
  folder.write("chat.jsonl", conversation_line({"a", "b"}));
  EXPECT_TRUE(
      exits(train("lm", "run", tuning("--set data.validation_path=chat.jsonl")), 2, {"pairs beside other data"}));
  folder.write("pairs.jsonl", preference_lines(2) + text("chat.jsonl"));
  EXPECT_TRUE(exits(train("lm", "run", tuning()), 2, {"pairs.jsonl:3: either all rows"}));
}

}  // namespace
}  // namespace keel::testing
