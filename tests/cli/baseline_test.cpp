#include "support/program.hpp"

namespace keel::testing {
namespace {

class Baseline : public ProgramWith<std::string> {
 protected:
  void SetUp() override {
    ASSERT_TRUE(exits(train(GetParam(), "run", "--set train.checkpoint_every=1 --set train.keep_checkpoints=6"), 0));
    ASSERT_TRUE(exits(keel("eval run --device cpu --save-baseline ci/base.json"), 0));
  }

  [[nodiscard]] ChildResult check(const std::string& flags, const std::string& file = "ci/base.json") const {
    return keel(concat("eval run --device cpu --baseline ", file, " ", flags));
  }

  /// Against a baseline in which `metric` has another value.
  [[nodiscard]] ChildResult check_with(const char* metric, const Json& value, const std::string& flags = "") const {
    Json changed = json("ci/base.json");
    changed["metrics"][metric] = value;
    folder.write("changed.json", changed.dump());
    return check(flags, "changed.json");
  }

  [[nodiscard]] double stored(const char* metric) const { return json("ci/base.json").at("metrics").at(metric); }
};
INSTANTIATE_TEST_SUITE_P(Tasks, Baseline, ::testing::Values("vae", "lm"), named_by_value);

TEST_P(Baseline, FailsOnlyWhenAMetricIsWorseBeyondTheTolerance) {
  EXPECT_EQ(stored("loss"), losses("run").back());
  EXPECT_TRUE(exits(check("--tolerance 0"), 0));
  EXPECT_TRUE(exits(check("--set train.precision=bf16"), 0, {"precision fp32"}));

  const std::string before = text("ci/base.json");
  const ChildResult earlier = check("--checkpoint 1 --json --save-baseline ci/base.json");
  EXPECT_TRUE(exits(earlier, 1, {"worse than ci/base.json", "loss", "no new baseline"}));
  EXPECT_EQ(Json::parse(earlier.out).at("step"), 1);
  EXPECT_EQ(text("ci/base.json"), before);

  EXPECT_TRUE(exits(check_with("loss", stored("loss") * 2), 0));
  EXPECT_TRUE(exits(check_with("loss", stored("loss") / 1.02), 1));
  EXPECT_TRUE(exits(check_with("loss", stored("loss") / 1.02, "--tolerance 0.03"), 0));
  if (GetParam() == "lm") return;
  EXPECT_TRUE(exits(check_with("tc_mae", stored("tc_mae") / 1.02), 1, {"0.01: tc_mae"}));
  EXPECT_TRUE(exits(check_with("exact_match", 0.9), 1, {"0.01: exact_match"}));
}

TEST_P(Baseline, IsNeverComparedWithOtherRowsNorWrittenOverAnotherFile) {
  EXPECT_TRUE(exits(check_with("tokens", 7), 2, {"cannot be compared", "tokens"}));
  EXPECT_TRUE(exits(check_with("split", "test"), 2, {"cannot be compared", "split"}));
  EXPECT_TRUE(exits(check_with("loss", nullptr), 2, {"no loss"}));
  EXPECT_TRUE(exits(check("", "absent.json"), 2, {"absent.json"}));
  EXPECT_TRUE(exits(check("", "run/run.json"), 2, {"is not a keel-baseline file"}));
  EXPECT_TRUE(exits(keel("eval run --baseline", {""}), 2, {"--baseline"}));
  EXPECT_TRUE(exits(keel("eval run --save-baseline vae.yaml"), 2, {"will not replace"}));
  EXPECT_EQ(text("vae.yaml"), kTinyVae);
}

}  // namespace
}  // namespace keel::testing
