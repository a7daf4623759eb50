// What a user gets without flags.

#include "support/program.hpp"

namespace keel::testing {
namespace {

using Defaults = ProgramWith<std::string>;
KEEL_ON_BOTH_DEVICES(Defaults, "vae", "lm");

TEST_P(Defaults, ThePrecisionIsThatOfTheDeviceInEveryCommand) {
  const std::string expected = on_gpu() ? "precision bf16, backend cuda" : "precision fp32, backend reference";
  ASSERT_TRUE(exits(keel(concat("train ", GetParam(), ".yaml --out run", device())), 0, {expected}));
  EXPECT_THAT(text("run/config.yaml"), AllOf(HasSubstr("precision: auto"), HasSubstr("choice: keys")));
  EXPECT_TRUE(exits(keel("eval run" + device()), 0, {expected}));
  // Predictions of Tc are in fp32, so that devices agree.
  EXPECT_TRUE(exits(keel("generate run" + device()), 0, {GetParam() == "vae" ? "precision fp32" : expected}));
  EXPECT_TRUE(exits(keel("eval run --device cpu"), 0, {"precision fp32"}));
}

using DefaultsOnGpu = Program;

TEST_F(DefaultsOnGpu, AShapeThatTheKernelsLackRunsOnTheReferenceUnlessThePrecisionWasSet) {
  const std::string odd = "train lm.yaml --set model.head_size=24 --out ";
  EXPECT_TRUE(exits(keel(odd + "run"), 0, {"precision bf16, backend reference (the attention kernels take head"}));
  EXPECT_TRUE(exits(keel("generate run"), 0));
  EXPECT_TRUE(exits(keel(odd + "other --set train.precision=bf16"), 2, {"use --backend reference"}));
}

using Default = Program;

TEST_F(Default, CommandsTakeTheBestCheckpointOfARunThatOverfits) {
  folder.write("few.txt",
               "The fox hid a key by the mill, and the old crow sang near the well until the sun had set.\n");
  folder.write("other.txt", "A heron walked to the harbour, where the tired seal found a lantern and a map.\n");
  const std::string data = "--set data.path=few.txt --set data.validation_path=other.txt --set train.lr=1e-2 ";
  ASSERT_TRUE(exits(train("lm", "run", data + "--set train.steps=120 --set train.eval_every=10"), 0));
  std::vector<Json> lines = metrics("run");
  std::erase_if(lines, [](const Json& line) { return line.at("split") != "val"; });
  const Json best = std::ranges::min(lines, {}, [](const Json& line) { return line.at("loss").get<double>(); });
  ASSERT_GT(lines.back().at("loss"), 1.1 * best.at("loss").get<double>());

  const std::string named = concat("taking the best checkpoint of run, of step ", best.at("step"));
  const ChildResult result = keel("eval run --json" + device());
  ASSERT_TRUE(exits(result, 0, {named, "The last is of step 120"}));
  EXPECT_EQ(Json::parse(result.out), best);
  EXPECT_EQ(Json::parse(keel("eval run --json --checkpoint last" + device()).out), lines.back());
  EXPECT_TRUE(exits(keel("generate run --max-tokens 1" + device()), 0, {named}));
  EXPECT_TRUE(exits(keel("export run"), 0, {named}));
  ASSERT_TRUE(exits(train("lm", "next", data + "--set train.init_from=run --stop-after 1"), 0));
  EXPECT_EQ(metrics("next").at(0).at("step"), 0);
  EXPECT_EQ(losses("next").at(0), best.at("loss"));
}

TEST_F(Default, ARunThatWasNeverValidatedGivesItsLastCheckpoint) {
  ASSERT_TRUE(exits(train("lm", "run", "--set train.checkpoint_every=2 --stop-after 5"), 0));
  EXPECT_EQ(Json::parse(keel("eval run --json" + device()).out).at("step"), 5);
}

TEST_F(Default, StoredWeightsKeepTheKeysThatDescribeThem) {
  const std::string own = "--set model.rope_base=50 --set model.nsa.choice=compressed ";
  ASSERT_TRUE(exits(train("lm", "first", own + "--stop-after 3"), 0));
  ASSERT_TRUE(exits(train("lm", "first", "--resume"), 0));
  const ChildResult next = train("lm", "next", "--set train.init_from=first");
  ASSERT_TRUE(exits(next, 0));
  EXPECT_THAT(next.err, Not(HasSubstr("warning")));
  EXPECT_THAT(text("next/config.yaml"), AllOf(HasSubstr("rope_base: 50"), HasSubstr("choice: compressed")));
  EXPECT_EQ(losses("next").front(), losses("first").back());
}

class Fitting : public ProgramWith<std::string> {
 protected:
  /// Eight rows that are set in the file, as in a shipped config.
  [[nodiscard]] ChildResult train_deep(const std::string& run, const std::string& more) const {
    folder.write(
        "deep.yaml",
        concat("task: language_model\ndata: {synthetic_documents: 400, sequence_length: ", on_gpu() ? 8192 : 128,
               ", validation_tokens: 256}\n", "model: {attention: window, width: ", on_gpu() ? 256 : 32,
               ", heads: 2, head_size: 32, layers: 12, window: 16}\n",
               "train: {steps: 4, batch_size: 8, warmup_steps: 1, log_every: 1}\n", "guards: {out_of_memory: auto}\n"));
    return keel(concat("train deep.yaml --out ", run, device(), " ", more));
  }
};
KEEL_ON_BOTH_DEVICES(Fitting, "lm");

TEST_P(Fitting, AStepIsSplitAndThenRecomputedAtTheSameLossUnlessTheUserSetItsSize) {
  ASSERT_TRUE(exits(train_deep("whole", ""), 0));
  const std::string roomy = on_gpu() ? "--memory-limit 3GiB " : "--memory-limit 40MiB ";
  const std::string tight = on_gpu() ? "--memory-limit 500MiB " : "--memory-limit 10MiB ";
  for (const std::string& limit : {roomy, tight}) {
    const ChildResult result = train_deep("split", limit + "--overwrite");
    ASSERT_TRUE(exits(result, 0, {"is the same effective batch"}));
    EXPECT_THAT(lines_of(result.err), ::testing::Contains(HasSubstr("fit")).Times(1));
    EXPECT_THAT(result.err, Not(HasSubstr("warning")));
    EXPECT_EQ(result.err.find("activation_checkpointing=true") != std::string::npos, limit == tight) << result.err;
    EXPECT_THAT(losses("split"), ::testing::Pointwise(::testing::DoubleNear(on_gpu() ? 2e-2 : 1e-4), losses("whole")));
  }
  EXPECT_TRUE(exits(keel("eval split --set data.validation_tokens=100000 " + tight + device()), 0));
  EXPECT_TRUE(exits(train_deep("own", roomy + "--set train.batch_size=8"), 4, {"guards.out_of_memory=split"}));
}

TEST_F(Default, EvalNeverScoresRowsThatAChangeOfTheDataHasMovedIntoItsPart) {
  std::string table = "formula,tc\n";
  for (const char* element : {"Sn", "Ge", "Al", "Ga", "Si", "Os", "Ir", "Pt", "Au", "Ti", "Zr", "Mo", "Re", "Ru", "N"})
    table += concat("Nb3", element, ",9\nV3", element, ",5\n");
  folder.write("table.csv", table);
  ASSERT_TRUE(exits(train("vae", "vae", "--set data.path=table.csv"), 0));
  const std::string before = keel("eval vae --json" + device()).out;
  folder.write("table.csv", table + "MgB2,39\nFeSe,8\nLaH10,250\nPb,7\nHg,4\nYB6,7\nTaC,10\nMoC,14\nZrN,10\n");
  EXPECT_EQ(keel("eval vae --json" + device()).out, before);

  folder.write("text.txt", std::string(2000, 'a') + std::string(2000, 'b'));
  ASSERT_TRUE(exits(train("lm", "lm", "--set data.path=text.txt"), 0));
  folder.write("text.txt", std::string(2000, 'a'));
  EXPECT_TRUE(exits(keel("eval lm" + device()), 2, {"has changed since training", "--data FILE"}));
}

}  // namespace
}  // namespace keel::testing
