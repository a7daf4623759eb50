// tests/fixtures holds runs of each stored format. They are never written again: what users stored must go on opening.
// Each that was trained stopped at step 3 of 4, on --inject bad-token@3.

#include "support/program.hpp"

namespace keel::testing {
namespace {

class StoredRun : public ProgramWith<std::string> {
 protected:
  StoredRun() { fs::copy(source_path("tests/fixtures") / GetParam(), folder / "old", fs::copy_options::recursive); }
};
INSTANTIATE_TEST_SUITE_P(All, StoredRun, ::testing::Values("version-1/vae", "version-1/lm", "two-ranks", "two-shards"),
                         named_by_value);

TEST_P(StoredRun, EvaluatesAsItDidThen) {
  const ChildResult result = keel("eval old --json --device cpu");
  ASSERT_TRUE(exits(result, 0));
  const double then = losses("old").back();
  EXPECT_NEAR(Json::parse(result.out).at("loss").get<double>(), then, 1e-5 * then);
}

TEST_P(StoredRun, ReplaysItsCrashAndResumes) {
  EXPECT_TRUE(exits(keel("replay old/crashes/step-3"), 0, {"token_bounds at step 3"}));
  EXPECT_TRUE(exits(keel("train old/config.yaml --out old --resume --device cpu"), 0, {"resuming after step 2"}));
  EXPECT_TRUE(has("old/checkpoints/step-4/model.safetensors"));
}

/// Release 0.1 made these in another folder, and stopped each before its end. results.json has its figures.
class Release01 : public ProgramWith<std::string> {
 protected:
  Release01() { fs::copy(source_path("tests/fixtures/release-0.1"), folder.path(), fs::copy_options::recursive); }

  /// A model of formulas has its own copy.
  static std::string data_of(const std::string& run) {
    if (run == "forecaster") return " --set data.path=sales.csv";
    if (run == "lora") return " --set data.path=chats.jsonl";
    return run == "nsa" || run == "healed" ? " --set data.path=text.txt" : "";
  }

  void expect_as_then(const std::string& run, const std::string& figures, const std::string& flags = "") const {
    const ChildResult result =
        keel(concat("eval ", run, " --checkpoint last --json --device cpu ", flags, data_of(run)));
    ASSERT_TRUE(exits(result, 0));
    EXPECT_THAT(result.err, Not(HasSubstr("not the data of the run")));
    const Json now = Json::parse(result.out);
    const Json then = json("results.json").at(run).at(figures);
    for (const auto& [name, value] : then.items()) {
      if (value.is_number_float()) {
        EXPECT_NEAR(now.at(name).get<double>(), value.get<double>(), 1e-5 * std::abs(value.get<double>())) << name;
      } else {
        EXPECT_EQ(now.at(name), value) << name;
      }
    }
  }
};
INSTANTIATE_TEST_SUITE_P(All, Release01,
                         ::testing::Values("vae", "vae-ensemble", "property", "forecaster", "nsa", "healed", "lora"),
                         named_by_value);

TEST_P(Release01, EvaluatesAndResumesAsItDidThen) {
  const std::string& run = GetParam();
  expect_as_then(run, "val");
  if (json("results.json").at(run).contains("test")) expect_as_then(run, "test", "--split test");
  ASSERT_TRUE(exits(keel(concat("train ", run, "/config.yaml --resume --device cpu --out ", run, data_of(run))), 0));
  expect_as_then(run, "resumed");
}

TEST_F(Release01, NsaKeepsThePapersChoiceUnderTheUsersConfigAndMeetsItsBaseline) {
  EXPECT_TRUE(exits(keel("eval nsa --device cpu --baseline baseline.json --tolerance 1e-5" + data_of("nsa")), 0));
  ASSERT_TRUE(exits(keel("train nsa.yaml --out nsa --resume --device cpu"), 0));
  expect_as_then("nsa", "resumed");
}

TEST_F(Release01, AHealedRunTakesANewRate) {
  const std::string rate = " --set train.lr=6e-3 --set train.final_lr_share=1";
  ASSERT_TRUE(exits(keel("train healed/config.yaml --out healed --resume --device cpu" + rate + data_of("healed")), 0));
  EXPECT_FLOAT_EQ(metrics("healed").end()[-2].at("lr"), 6e-3);
}

TEST_F(Release01, TheImportEvaluatesAndTunesWhereItLiesNow) {
  expect_as_then("import", "text", "--data text.txt");
  EXPECT_TRUE(exits(keel("train import/config.yaml --out new --set data.path=text.txt --stop-after 1 --device cpu"), 0,
                    {"starting from the weights of"}));
  EXPECT_EQ(text("new/initial-weights/model.safetensors"), text("import/checkpoints/step-0/model.safetensors"));
}

using StoredImport = Program;

TEST_F(StoredImport, EvaluatesAsItDidThenAndFineTunes) {
  fs::copy(source_path("tests/fixtures/imported"), folder / "old", fs::copy_options::recursive);
  folder.write("text.txt", "The fox hid a key by the mill.\n");
  const ChildResult result = keel("eval old --data text.txt --json --device cpu");
  ASSERT_TRUE(exits(result, 0));
  EXPECT_NEAR(Json::parse(result.out).at("loss").get<double>(), 5.2478145, 5e-5);
  EXPECT_TRUE(exits(keel("train old/config.yaml --out new --set data.path=text.txt --stop-after 1 --device cpu"), 0,
                    {"starting from the weights"}));
}

}  // namespace
}  // namespace keel::testing
