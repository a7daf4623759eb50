#include <numeric>

#include "support/csv.hpp"

namespace keel::testing {
namespace {

using ::testing::Each;

constexpr std::array kMetals{"Ti", "V", "Cr", "Mn", "Fe", "Co", "Ni", "Cu", "Zr", "Nb"};

class PropertyModel : public Program {
 protected:
  /// Aluminides. The enthalpy falls with the share of the metal and rises with pressure; they are hard above a half.
  PropertyModel() {
    std::string table = "formula,dH (eV),hard,pressure\n";
    for (int i = 0; i < 300; ++i) {
      const int share = 1 + i * 7 % 19;
      const int pressure = i % 3 * 10;
      table +=
          concat(kMetals.at(i % 10), share, "Al", 20 - share, ",", i % 11 == 0 ? "" : concat(pressure - 2 * share), ",",
                 i % 7 == 0   ? ""
                 : share > 10 ? "yes"
                              : "no",
                 ",", pressure, "\n");
    }
    folder.write("t.csv", table);
    folder.write("own.yaml", R"(task: property_model
data: {path: t.csv, targets: [dH (eV), hard], conditions: pressure, test_share: 0.1}
model: {members: 2, width: 32, layers: 2, trees: 20}
train: {steps: 60, batch_size: 32, eval_batch_size: 256, warmup_steps: 5, lr: 1e-2, log_every: 1}
)");
  }

  [[nodiscard]] PrintedTable predict(const std::string& file, const std::string& flags = "") const {
    folder.write("query.csv", file);
    return PrintedTable(keel("predict run query.csv " + flags + device()));
  }
};

class PropertyModelOn : public PropertyModel, public ::testing::WithParamInterface<std::string> {};
KEEL_ON_BOTH_DEVICES(PropertyModelOn, "device");

TEST_P(PropertyModelOn, LearnsNumbersOfAnySignAndYesOrNoUnderConditions) {
  ASSERT_TRUE(exits(train("own", "run"), 0, {"300 rows kept", "yes or no from column 3", "20 trees grown"}));
  fs::remove(folder / "t.csv");
  const PrintedTable table = predict("formula,pressure\nFe16Al4,0\nFe16Al4,20\nFe3Al17,20\nNaCl,0\nFeAl,\n");
  EXPECT_THAT(table.header,
              ElementsAre("formula", "dH (eV)_predicted", "dH (eV)_low", "dH (eV)_high", "hard_probability",
                          "known_from", "unseen_elements", "left_out", "far_from_training", "read_as"));
  const std::vector<double> enthalpy = table.numbers("dH (eV)_predicted");
  for (const auto& [row, truth] : {std::pair{0, -32}, {1, -12}, {2, 14}}) EXPECT_NEAR(enthalpy[row], truth, 4);
  EXPECT_LT(table.numbers("dH (eV)_low")[0], enthalpy[0]);
  EXPECT_GT(table.numbers("hard_probability")[0], 0.9);
  EXPECT_LT(table.numbers("hard_probability")[2], 0.1);
  EXPECT_THAT(table["far_from_training"], ElementsAre("false", "false", "false", "true", ""));
  EXPECT_EQ(table["left_out"][4], "bad_condition");
  folder.write("list.txt", "FeAl\n");
  EXPECT_TRUE(exits(keel("predict run list.txt"), 2, {"'pressure'"}));

  const Json test = Json::parse(keel("eval run --split test --json" + device()).out);
  EXPECT_LT(test.at("dH (eV)_mae"), 3);
  EXPECT_GT(test.at("hard_roc_auc"), 0.95);
  EXPECT_TRUE(test.contains("dH (eV)_coverage"));
  const Json trees_alone = Json::parse(keel("eval run --split test --json --set model.network_share=0" + device()).out);
  EXPECT_NE(trees_alone.at("dH (eV)_mae"), test.at("dH (eV)_mae"));
}

TEST_P(PropertyModelOn, ResumesExactlyAndReplaysAFailure) {
  const std::string shorter = "--set train.steps=8 --deterministic ";
  ASSERT_TRUE(exits(train("own", "whole", shorter), 0));
  ASSERT_TRUE(exits(train("own", "run", shorter + "--stop-after 3"), 0));
  const ChildResult resumed = train("own", "run", shorter + "--resume");
  ASSERT_TRUE(exits(resumed, 0));
  EXPECT_THAT(resumed.err, Not(HasSubstr("trees grown")));
  EXPECT_EQ(checksums("run", 8), checksums("whole", 8));
  ASSERT_TRUE(exits(train("own", "broken", shorter + "--inject nan-value@4+"), 3, {"non_finite"}));
  EXPECT_TRUE(exits(keel("replay broken/crashes/" + files_in("broken/crashes").at(0) + device()), 0));
}

TEST_F(PropertyModel, AChangeOfUnitOnlyRescalesThePrediction) {
  std::vector<double> predictions;
  for (const double unit : {1.0, 0x1p-70, 0x1p70}) {
    std::string table = "formula,target\n";
    for (int i = 1; i < 60; ++i) table += concat("Fe", i, "Al7,", shortest(unit * (i - 20)), "\n");
    folder.write("t.csv", table);
    ASSERT_TRUE(exits(train("own", "run", "--overwrite --set data.targets=[] --set data.conditions=[]"), 0));
    predictions.push_back(predict("Fe30.5Al7\n").numbers("target_high")[0] / unit);
  }
  EXPECT_THAT(predictions, Each(::testing::DoubleNear(predictions[0], 1e-3)));
}

TEST_F(PropertyModel, CrossValidationOfAHundredRowsGivesIntervals) {
  Strings lines = lines_of(text("t.csv"));
  lines.resize(101);
  folder.write("t.csv", join(lines, "\n"));
  const ChildResult result = keel("cv own.yaml --json --set model.trees=0 --device cpu");
  ASSERT_TRUE(exits(result, 0));
  const std::vector<Json> scores = json_lines(result.out);
  ASSERT_EQ(scores.size(), 12);
  double sum = 0;
  for (size_t fold = 0; fold < 5; ++fold) {
    EXPECT_EQ(scores[2 * fold].at("fold"), fold);
    EXPECT_TRUE(scores[2 * fold].contains("coverage"));
    sum += scores[2 * fold].at("mae").get<double>();
  }
  EXPECT_EQ(scores[10].at("fold"), "mean");
  EXPECT_EQ(scores[10].at("rows"), 90);
  EXPECT_NEAR(scores[10].at("mae"), sum / 5, 1e-9);
  EXPECT_GT(scores[11].at("roc_auc"), 0.9);
  EXPECT_GT(scores[11].at("balanced_accuracy"), 0.8);
  EXPECT_THAT(files_in("runs"), IsEmpty());
  EXPECT_TRUE(exits(keel("cv lm.yaml"), 2));
}

TEST_F(PropertyModel, CrossValidationGoesOnOnlyWithTheSameConfigAndData) {
  const std::string line =
      "cv own.yaml --json --set model.trees=0 --set data.folds=2 --set train.steps=4 --device cpu ";
  const ChildResult first = keel(line + "--out cv");
  ASSERT_TRUE(exits(first, 0));
  const std::string config = text("cv/fold-0/config.yaml");
  EXPECT_TRUE(exits(keel(line + "--out cv --set train.lr=0.5"), 2, {"train.lr was 0.01 and is now 0.5", "--out"}));
  EXPECT_EQ(text("cv/fold-0/config.yaml"), config);
  EXPECT_EQ(keel(line + "--out cv --set train.log_every=2").out, first.out);

  // The first fold's model has learned nearly all of the second fold.
  const std::vector<Json> scores = json_lines(keel(line + "--set train.init_from=cv/fold-0").out);
  EXPECT_EQ(scores.at(0).at("rows"), json_lines(first.out).at(0).at("rows"));
  EXPECT_LT(scores.at(2).at("rows"), 40);

  folder.write("t.csv", text("t.csv") + "Fe7Al2,1,no,0\n");
  EXPECT_TRUE(exits(keel(line + "--out cv"), 2, {"other data"}));
}

TEST_F(PropertyModel, ItsLastCheckpointIsItsBest) {
  std::string table = "formula,target,split\n";  // The more it learns, the worse it validates.
  for (int i = 1; i < 60; ++i)
    table += concat("Fe", i, "Al7,", i % 3 == 0 ? 60 - i : i, i % 3 == 0 ? ",val\n" : ",train\n");
  folder.write("t.csv", table);
  ASSERT_TRUE(exits(train("own", "run",
                          "--set data.targets=[] --set data.conditions=[] --set model.trees=0 "
                          "--set train.eval_every=1"),
                    0));
  ASSERT_LT(json("run/checkpoints/step-60/state.json").at("best_step"), 60);
  EXPECT_EQ(Json::parse(keel("eval run --json").out).at("step"), 60);
  EXPECT_TRUE(exits(keel("predict run t.csv"), 0, {"step-60"}));
}

TEST_F(PropertyModel, ARunKeepsItsReadingOfElementColumns) {
  std::string table = "Fe,Ni,target\n";
  for (int i = 1; i < 60; ++i) table += concat(100 - i, ",", i, ",", i, "\n");
  folder.write("t.csv", table);
  const std::string flags = "--set data.targets=[] --set data.conditions=[] --set model.trees=0 --set train.steps=4 ";
  EXPECT_TRUE(exits(train("own", "run", flags), 2, {"by weight or by atoms"}));
  ASSERT_TRUE(exits(train("own", "run", flags + "--set data.amounts=auto --stop-after 2"), 0));
  EXPECT_TRUE(exits(train("own", "run", flags + "--resume"), 0, {"resuming after step 2"}));
}

TEST_F(PropertyModel, AWildValueIsNamedAndChangesNothing) {
  const std::string table = text("t.csv");
  Strings outputs;
  for (const char* value : {"", "1e9"}) {
    folder.write("t.csv", concat(table, "Fe7Al2,", value, ",no,0\n"));
    const ChildResult trained = train("own", "run", "--overwrite --set model.trees=0 --set data.test_fold=0");
    ASSERT_TRUE(exits(trained, 0, *value == 0 ? Strings() : Strings{"t.csv:302: 'Fe7Al2'", "data.outliers"}));
    outputs.push_back(keel("predict run t.csv").out);
  }
  EXPECT_THAT(outputs[0], HasSubstr("Fe7Al2,"));
  EXPECT_EQ(outputs[0], outputs[1]);
  EXPECT_THAT(text("run/left_out.csv"), HasSubstr("302,Fe7Al2,outlier,"));
  EXPECT_TRUE(exits(train("own", "strict", "--strict"), 2, {"t.csv:302:"}));
}

TEST_F(PropertyModel, AFoldsOwnValuesDoNotReachItsModel) {
  Strings outputs;
  for (const int offset : {0, 1000}) {
    std::string table = "formula,target,fold\n";
    for (int i = 1; i < 80; ++i) table += concat("Fe", i, "Al7,", i + (i % 2 == 0 ? offset : 0), ",", i % 2, "\n");
    folder.write("t.csv", table);
    ASSERT_TRUE(exits(
        train("own", "run", "--overwrite --set data.targets=[] --set data.conditions=[] --set data.test_fold=0"), 0));
    outputs.push_back(keel("predict run t.csv").out);
  }
  EXPECT_THAT(outputs[0], HasSubstr(",test,"));
  EXPECT_EQ(outputs[0], outputs[1]);
}

TEST_F(PropertyModel, AScanWalksTheVariable) {
  ASSERT_TRUE(exits(train("own", "run"), 0));
  const PrintedTable scan = predict("formula,pressure\nFexAl1-x,0\n", "--scan x=0.3:1.2:0.3");
  EXPECT_THAT(scan["x"], ElementsAre("0.3", "0.6", "0.9", "1.2"));
  EXPECT_THAT(scan["left_out"], ElementsAre("", "", "", "malformed"));
  EXPECT_NEAR(scan.numbers("dH (eV)_predicted")[1],
              predict("formula,pressure\nFe0.6Al0.4,0\n").numbers("dH (eV)_predicted")[0], 1e-3);
  for (const char* bad : {"x=1:0:0.1", "x=0:1:0", "x=0:1", "q=0:1:0.1", "x=0:1:1e-7"})
    EXPECT_TRUE(exits(keel(concat("predict run query.csv --scan ", bad)), 2, {"--scan"})) << bad;
}

TEST_F(PropertyModel, ExpectedImprovementFindsTheHiddenBestFamilySoonerThanChance) {
  // Tungsten's carbides are the best and are hidden. Their neighbours in the periodic table are the clue.
  std::string table = "formula,target\n";
  std::string pool = "formula\n";
  const Strings metals{"Ca", "Sc", "Ti", "V", "Cr", "Sr", "Y", "Zr", "Nb", "Mo", "Ba", "La", "Hf", "Ta", "W"};
  for (size_t metal = 0; metal < metals.size(); ++metal) {
    for (const auto& [anion, factor] : {std::pair{"C", 3}, {"N", 2}, {"O", 1}, {"F", 0}}) {
      for (int amount = 1; amount <= 4; ++amount) {
        const std::string formula = concat(metals[metal], 2, anion, amount);
        if (amount == 2 || (metals[metal] == "W" && factor == 3)) {
          pool += formula + "\n";
        } else {
          table += concat(formula, ",", (metal % 5 + 1) * (metal / 5 + 1) * (factor + 1), "\n");
        }
      }
    }
  }
  folder.write("t.csv", table);
  ASSERT_TRUE(exits(train("own", "run", "--set data.targets=[] --set data.conditions=[] --set data.test_share=0"), 0));
  const PrintedTable ranked = predict(pool, "--maximize target");
  const std::vector<double> gain = ranked.numbers("expected_improvement");
  double of_hidden = 0;
  for (size_t i = 0; i < gain.size(); ++i)
    of_hidden = std::max(of_hidden, ranked["formula"][i].starts_with("W2C") ? gain[i] : 0);
  // At random, the first of 4 among 63 comes after 12.8 picks on average.
  EXPECT_LT(std::ranges::count_if(gain, [&](double other) { return other > of_hidden; }), 3);
  EXPECT_GT(of_hidden, 0);
}

TEST_F(PropertyModel, SteersAVae) {
  ASSERT_TRUE(exits(train("own", "run"), 0));
  ASSERT_TRUE(exits(
      train("vae", "vae",
            "--set data.path=t.csv --tc-column none --set train.steps=150 --set train.batch_size=32 "
            "--set train.lr=1e-2 --set scheduled_sampling.mode=off --set model.max_tokens=6 --set data.test_fold=0"),
      0));
  const std::string line = "generate vae --predictor run --count 5 --require Al ";
  EXPECT_TRUE(exits(keel(line + "--maximize hard"), 2, {"--condition 'pressure=VALUE'"}));
  EXPECT_TRUE(exits(keel(line + "--condition pressure=0 --target gap=1"), 2, {"predicts dH (eV), hard"}));
  const auto mean_enthalpy = [&](const char* flag) {
    const PrintedTable table(keel(line + "--condition pressure=0", {flag, "dH (eV)"}));
    EXPECT_TRUE(std::ranges::is_sorted(table.numbers("expected_improvement"), std::greater{}));
    const std::vector<double> values = table.numbers("dH (eV)_predicted");
    return std::accumulate(values.begin(), values.end(), 0.0) / 5;
  };
  EXPECT_LT(mean_enthalpy("--minimize") + 10, mean_enthalpy("--maximize"));
}

TEST_F(PropertyModel, WithoutScikitLearnItSaysWhatToDo) {
  prefix = {"PATH=/nonexistent"};
  EXPECT_TRUE(exits(train("own", "run"), 2, {"python3-sklearn"}));
  EXPECT_FALSE(has("run"));
  EXPECT_TRUE(exits(train("own", "run", "--set model.trees=0"), 0));
}

TEST_F(PropertyModel, TheShippedRecipeLearnsTheStrengthOfSteels) {
  const fs::path file = real_data("matbench/steels.csv");
  KEEL_SKIP_WITHOUT(file);
  ASSERT_TRUE(exits(keel("train property --out run --device cpu --set data.test_fold=0 --set train.steps=100 --set",
                         {"data.path=" + file.string()}),
                    0, {"312 rows kept"}));
  EXPECT_LT(Json::parse(keel("eval run --split test --json").out).at("target_mae"), 140);  // The mean misses by 240.
}

}  // namespace
}  // namespace keel::testing
