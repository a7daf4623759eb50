#include "core/random.hpp"
#include "support/csv.hpp"

namespace keel::testing {
namespace {

constexpr const char* kSamples =
    "My samples\r\nNo;Compound;Tc (K)\r\n1;MgB₂;39,0\r\n2;YBa2Cu3O7-x;92\r\n3;PuCoGa5;<19\r\n4;=1+1;1\r\n5;B4Mg2;\r\n";

constexpr const char* kPredictor =
    "--set model.tc_predictor.members=2 --set model.tc_predictor.width=16 --set model.tc_predictor.trees=10";

class FormulaTables : public Program {
 protected:
  FormulaTables() { folder.write("samples.csv", kSamples); }

  /// Alloys of niobium, a third of them in each part, and MgB2 for training.
  void write_own_table(int rows, const std::function<int64_t(int)>& tc = [](int i) { return 1 + i * 37 % 101; }) const {
    std::string table = "formula,tc,split\nMgB2,39,train\n";
    for (int i = 1; i <= rows; ++i)
      table += concat("Nb", i, "Ti7,", tc(i), ",", std::array{"train", "val", "test"}[i % 3], "\n");
    folder.write("own.csv", table);
  }

  [[nodiscard]] ChildResult train_on_own_table() const { return train("vae", "run", "--set data.path=own.csv"); }
};

TEST_F(FormulaTables, PredictKeepsEveryRowInOrderAndSaysWhatItKnows) {
  write_own_table(60);
  ASSERT_TRUE(exits(train_on_own_table(), 0, {"61 rows kept", "train 21, val 20, test 20"}));
  fs::remove(folder / "own.csv");
  const ChildResult result = keel("predict run samples.csv");
  EXPECT_TRUE(exits(result, 0, {"'Compound'", "samples.csv:4: 'YBa2Cu3O7-x'", "1 unknown_offset", "never saw: 1"}));
  const PrintedTable table(result);
  EXPECT_THAT(table["formula"], ElementsAre("MgB₂", "YBa2Cu3O7-x", "PuCoGa5", "\"'=1+1\"", "B4Mg2"));
  EXPECT_THAT(table["left_out"], ElementsAre("", "unknown_offset", "", "malformed", ""));
  EXPECT_THAT(table["known_from"], ElementsAre("train", "", "", "", "train"));
  EXPECT_THAT(table["unseen_elements"], ElementsAre("", "", "Co Ga Pu", "", ""));
  const std::vector<double> tc = table.numbers("tc_predicted");
  EXPECT_EQ(tc[0], tc[4]);
  EXPECT_TRUE(std::isnan(tc[1]));
  EXPECT_LT(table.numbers("tc_low")[0], tc[0]);
  EXPECT_GT(table.numbers("tc_high")[0], tc[0]);

  EXPECT_TRUE(exits(keel("predict run samples.csv --strict"), 2, {"samples.csv:4"}));
  const PrintedTable nominal(keel("predict run samples.csv --unknown-amounts nominal --tc-column 3"));
  EXPECT_THAT(nominal["tc_measured"], ElementsAre("39", "92", "", "", ""));
}

TEST_F(FormulaTables, PredictAgreesWithEvalAndItsIntervalIsCalibrated) {
  Random random{1};  // Coverage holds only if test rows are like the others, which those of a lattice are not.
  write_own_table(297, [&](int) { return 1 + random.below(101); });
  for (const char* model : {"", kPredictor}) {
    ASSERT_TRUE(exits(train("vae", "run", concat("--overwrite --set data.path=own.csv ", model)), 0));
    const PrintedTable table(keel("predict run own.csv --tc-column tc"));
    const Strings parts = table["known_from"];
    const std::vector<double> tc = table.numbers("tc_measured");
    std::map<std::string, double> covered;
    double test_error = 0;
    for (size_t i = 0; i < tc.size(); ++i) {
      const double rounding = 5e-4;
      covered[parts[i]] +=
          table.numbers("tc_low")[i] - rounding <= tc[i] && tc[i] <= table.numbers("tc_high")[i] + rounding ? 1 : 0;
      if (parts[i] == "test") test_error += std::abs(table.numbers("tc_predicted")[i] - tc[i]);
    }
    EXPECT_EQ(covered["val"], *model == 0 ? 90 : 0);  // Of 99, unless trees have learned them.
    EXPECT_NEAR(covered["test"], 90, 8);
    const Json line = Json::parse(keel("eval run --split test --json").out);
    EXPECT_NEAR(line.at("tc_mae").get<double>(), test_error / 99, 1e-3);
    EXPECT_DOUBLE_EQ(line.at("tc_coverage").get<double>(), covered["test"] / 99);
  }
}

TEST_F(FormulaTables, ATcOfZeroIsANegativeExampleAndNoRecalledValue) {
  write_own_table(60);
  std::string table = text("own.csv");
  for (int i = 1; i <= 20; ++i) table += concat("Cu", i, "O7,0,train\n");
  folder.write("own.csv", table);
  ASSERT_TRUE(exits(train("vae", "run", concat("--set data.path=own.csv ", kPredictor)), 0));
  folder.write("samples.csv", "formula,tc\nCu3O7,0\nNb3Ti7,11\n");
  const ChildResult result = keel("predict run samples.csv --tc-column tc");
  EXPECT_TRUE(exits(result, 0, {"41 out-of-fold rows with Tc"}));
  const PrintedTable printed(result);
  EXPECT_THAT(printed["known_from"], ElementsAre("", "train"));
  EXPECT_THAT(printed["tc_measured"], ElementsAre("0", "11"));
  EXPECT_THAT(printed["superconducts_probability"], ElementsAre("0.000", "1.000"));
  EXPECT_THAT(printed.numbers("tc_predicted"), ElementsAre(0, ::testing::DoubleNear(11, 2)));
}

TEST_F(FormulaTables, ARunRemembersItsBaseAndScalesATcThatTheBaseLacked) {
  folder.write("base.csv", "formula,split\nPuCoGa5,train\nPb,val\n");
  ASSERT_TRUE(exits(train("vae", "base", "--set data.path=base.csv"), 0));
  write_own_table(60);
  ASSERT_TRUE(exits(train("vae", "first", "--set data.path=own.csv --set train.init_from=base"), 0));
  // Six steps cannot take an unscaled output from 0 to the table's 50 K.
  EXPECT_GT(PrintedTable(keel("predict first samples.csv")).numbers("tc_predicted")[0], 15);
  folder.write("last.csv", "formula,tc,split\nV3Si,17,train\nSn,4,val\n");
  ASSERT_TRUE(exits(train("vae", "run", "--set data.path=last.csv --set train.init_from=first"), 0));
  fs::remove_all(folder / "base");
  fs::remove_all(folder / "first");
  const PrintedTable table(keel("predict run samples.csv"));
  EXPECT_EQ(table["known_from"][0], "train");
  EXPECT_EQ(table["unseen_elements"][2], "");
}

TEST_F(FormulaTables, TooFewValidationRowsGiveNoInterval) {
  write_own_table(6);
  ASSERT_TRUE(exits(train_on_own_table(), 0));
  const ChildResult result = keel("predict run samples.csv");
  EXPECT_TRUE(exits(result, 0, {"there is no interval", "the run has 2"}));
  EXPECT_EQ(PrintedTable(result)["tc_high"][0], "");
}

TEST_F(FormulaTables, ARunWithoutItsTableNeedsTheOriginalFile) {
  write_own_table(30);
  ASSERT_TRUE(exits(train_on_own_table(), 0));
  const std::string expected = keel("predict run samples.csv").out;
  fs::remove(folder / "run/table.json");
  fs::rename(folder / "own.csv", folder / "moved.csv");
  EXPECT_TRUE(exits(keel("predict run samples.csv"), 2, {"own.csv does not exist", "--set data.path=FILE"}));
  EXPECT_EQ(keel("predict run samples.csv --set data.path=moved.csv").out, expected);
  write_own_table(31);
  EXPECT_TRUE(exits(keel("predict run samples.csv"), 2, {"has other rows"}));
}

TEST_F(FormulaTables, RunsThatCannotPredictSaySo) {
  ASSERT_TRUE(exits(train("lm", "lm"), 0));
  EXPECT_TRUE(exits(keel("predict lm samples.csv"), 2, {"is a language model"}));
  write_own_table(6);
  ASSERT_TRUE(exits(train("vae", "run", "--set data.path=own.csv --tc-column none"), 0));
  EXPECT_TRUE(exits(keel("predict run samples.csv"), 2, {"without any Tc"}));
  EXPECT_THAT(PrintedTable(keel("generate run --count 1"))["tc_predicted"], ElementsAre(""));
}

TEST_F(FormulaTables, EncodeGivesARowItsOwnLatentWhateverIsAroundIt) {
  ASSERT_TRUE(exits(train("vae", "run"), 0));
  std::string list = "MgB2\nHHeLiBeBC\n";
  for (int i = 1; i <= 300; ++i) list += concat("Nb", i, "Ti\n");
  folder.write("list.txt", list + "Mg B₂\n");
  const PrintedTable table(keel("encode run list.txt"));
  ASSERT_EQ(table.header.size(), 1 + 16 + 2);
  EXPECT_EQ(table["left_out"][1], "over_max_elements");
  for (const char* unit : {"z0", "z15"}) {
    const std::vector<double> values = table.numbers(unit);
    EXPECT_NEAR(values.front(), values.back(), 1e-5);
    EXPECT_GT(std::abs(values.front() - values[2]), 1e-3);
  }
}

TEST_F(FormulaTables, FeaturizeNeedsNoRunAndNamesFeaturesAsMatminerDoes) {
  const PrintedTable table(keel("featurize samples.csv --device cpu"));
  EXPECT_EQ(table.header.size(), 133);
  EXPECT_THAT(table["MagpieData maximum Number"], ElementsAre("12", "", "94", "", "12"));
  EXPECT_DOUBLE_EQ(table.numbers("MagpieData mean Number")[0], 22.0 / 3);
  EXPECT_TRUE(exits(keel("featurize samples.csv --formula-column name"), 2, {"name", "Compound"}));
  EXPECT_TRUE(exits(keel("featurize absent.csv"), 2, {"absent.csv"}));
}

TEST_F(FormulaTables, FeaturizeStartsNoLibTorchAndIsTheSameWithoutItsOwnProgram) {
  fs::copy_file(program(), folder / "keel");
  for (const std::string arguments : {"samples.csv", "samples.csv --strict", "samples.csv --quick"}) {
    const ChildResult alone =
        Child(words_of(concat("env -C ", folder.path().string(), " ./keel featurize ", arguments)))
            .wait(kPatienceSeconds);
    const ChildResult usual = keel("featurize " + arguments);
    EXPECT_EQ(alone.exit_code, arguments == "samples.csv" ? 0 : 2);
    EXPECT_EQ(usual.exit_code, alone.exit_code);
    EXPECT_EQ(usual.out, alone.out);
  }
  prefix = {"LD_DEBUG=libs"};
  const auto starts_libtorch = ContainsRegex("calling init: [^\n]*libtorch");
  EXPECT_THAT(keel("--version").err, starts_libtorch);
  EXPECT_THAT(keel("featurize samples.csv").err, Not(starts_libtorch));
}

TEST_F(FormulaTables, AReleasedRunPredictsAndGenerates) {
  fs::copy(source_path("tests/fixtures/version-1/vae"), folder / "old", fs::copy_options::recursive);
  EXPECT_GT(PrintedTable(keel("predict old samples.csv")).numbers("tc_predicted")[0], 0);
  EXPECT_EQ(PrintedTable(keel("generate old --count 3"))["formula"].size(), 3);
}

TEST_F(FormulaTables, TheNimsExportTrainsAsItIs) {
  const fs::path file = real_data("supercon_mdr.tsv");
  KEEL_SKIP_WITHOUT(file);
  EXPECT_TRUE(exits(keel(training("vae", "run", "--stop-after 2 --set"), {"data.path=" + file.string()}), 0,
                    {"formulas from", "rows kept", "unknown_offset", "left_out.csv"}));
}

using FormulaTablesGpu = FormulaTables;

TEST_F(FormulaTablesGpu, PredictAndEncodeAsOnTheCpu) {
  ASSERT_TRUE(exits(train("vae", "run", kPredictor), 0));
  for (const auto& [verb, column] : {std::pair{"predict", "tc_high"}, {"encode", "z3"}}) {
    const std::string line = concat(verb, " run samples.csv --device ");
    EXPECT_NEAR(PrintedTable(keel(line + "cuda")).numbers(column)[0],
                PrintedTable(keel(line + "cpu")).numbers(column)[0], 1e-2);
  }
}

}  // namespace
}  // namespace keel::testing
