// The loop of a scientist: measure, train, and ask what to measure next.

#include "core/python.hpp"
#include "support/csv.hpp"

namespace keel::testing {
namespace {

using ::testing::Each;

class Experiments : public Program {
 protected:
  Experiments() {
    folder.write("own.yaml", R"(task: property_model
data: {path: t.csv, targets: y}
model: {members: 2, width: 32, layers: 2, trees: 40}
train: {steps: 60, batch_size: 32, warmup_steps: 5, lr: 1e-2}
)");
  }

  /// A row for each number from 1 to `count`.
  void write_rows(const std::string& file, const std::string& header, int count,
                  const std::function<std::string(int)>& row) {
    std::string table = header + "\n";
    for (int i = 1; i <= count; ++i) table += row(i) + "\n";
    folder.write(file, table);
  }

  [[nodiscard]] PrintedTable predict(const std::string& file, const std::string& flags = "") const {
    folder.write("query.csv", file);
    return PrintedTable(keel("predict run query.csv " + flags));
  }
};

TEST_F(Experiments, EveryMeasuredRowIsLearnedCountsForTheRecordAndIsNotRecommendedAgain) {
  write_rows("t.csv", "formula,y", 40, [](int i) { return concat("Cu", i, "Ni", 41 - i, ",", i == 38 ? 100 : i); });
  ASSERT_TRUE(exits(train("own", "run"), 0, {"trees grown on 40 rows"}));
  const ChildResult result = keel("predict run t.csv --maximize y");
  EXPECT_TRUE(exits(result, 0, {"record to beat is a y of 100", "on 40 out-of-fold rows"}));
  const PrintedTable table(result);
  EXPECT_THAT(table["expected_improvement"], Each("0"));
  EXPECT_THAT(table["known_from"], Each("train"));
  EXPECT_NEAR(table.numbers("y_predicted")[37], 100, 5);
  EXPECT_GT(predict("Cu38.2Ni2.8\n", "--maximize y").numbers("expected_improvement")[0], 0);
  EXPECT_TRUE(exits(keel("suggest run t.csv --maximize y"), 2, {"every candidate in t.csv has been measured"}));
}

TEST_F(Experiments, ValidationStaysBlindToTheRowsThatTheModelLearns) {
  // Noise, which only a model that has seen a row can predict.
  write_rows("t.csv", "formula,y", 120, [](int i) { return concat("Cu", i, "Ni", 121 - i, ",", i * i * 7919 % 101); });
  ASSERT_TRUE(exits(train("own", "run"), 0));
  EXPECT_GT(Json::parse(keel("eval run --json").out).at("y_mae"), 15);
  EXPECT_LT(Json::parse(keel("eval run --json --data t.csv").out).at("y_mae"), 4);
}

TEST_F(Experiments, FifteenRowsGiveIntervalsInFewSteps) {
  write_rows("t.csv", "formula,y", 15, [](int i) { return concat("Cu", i, "Ni", 16 - i, ",", i); });
  ASSERT_TRUE(exits(train("own", "run", "--set train.max_epochs=32"), 0, {"15 steps"}));
  const PrintedTable table = predict("Cu7.5Ni8.5\n");
  EXPECT_TRUE(table.numbers("y_low")[0] < 7.5 && 7.5 < table.numbers("y_high")[0]);
}

TEST_F(Experiments, SuggestionsAreNewVariedAndKeepTheirCells) {
  write_rows("t.csv", "formula,y", 20, [](int i) { return concat("Cu", 2 * i, "Ni", 100 - 2 * i, ",", i); });
  write_rows("ideas.csv", "id,formula,note", 198,
             [](int i) { return concat(-i, ",Cu", (i + 1) / 2, "Ni", 100 - (i + 1) / 2, ",=A1"); });
  ASSERT_TRUE(exits(train("own", "run"), 0));
  const ChildResult result = keel("suggest run ideas.csv --maximize y --count 4");
  const PrintedTable picks(result);
  EXPECT_THAT(picks.header,
              ElementsAre("formula", "id", "note", "y_predicted", "y_low", "y_high", "far_from_training"));
  EXPECT_THAT(picks["note"], AllOf(::testing::SizeIs(4), Each("\"'=A1\"")));
  const std::vector<double> ids = picks.numbers("id");
  EXPECT_THAT(ids, Each(::testing::Lt(-80)));
  EXPECT_GT(std::ranges::max(ids) - std::ranges::min(ids), 20) << "the best four alone would be neighbours";
  EXPECT_GT(PrintedTable(keel("suggest run ideas.csv --minimize y --count 1")).numbers("id")[0], -10);
  EXPECT_EQ(PrintedTable(keel("suggest run ideas.csv --maximize y --count 200"))["id"].size(), 79);
  EXPECT_TRUE(exits(keel("suggest run ideas.csv"), 2, {"--maximize TARGET"}));
}

TEST_F(Experiments, ATargetThatIsOftenZeroIsZeroOrAnAmount) {
  write_rows("t.csv", "formula,y", 120, [](int i) {
    return i % 2 == 0 ? concat("Cu", i, "Ni", 121 - i, ",0") : concat("Zn", i, "O", 121 - i, ",", 2 + i / 60.0);
  });
  ASSERT_TRUE(exits(train("own", "run"), 0));
  const PrintedTable table = predict("Cu51Ni70\nZn60O61\n", "--maximize y");
  EXPECT_EQ(table["y_predicted"][0], "0");
  EXPECT_EQ(table["y_high"][0], "0");
  EXPECT_NEAR(table.numbers("y_predicted")[1], 3, 0.1);
  EXPECT_GT(table.numbers("y_low")[1], 2);
  EXPECT_THAT(table.numbers("y_nonzero_probability"), ElementsAre(::testing::Lt(0.05), ::testing::Gt(0.95)));
}

TEST_F(Experiments, WordsGapsAndBoundsAreUsedAndIdsAreCopied) {
  write_rows("t.csv", "formula,y,phase,process,T", 90, [](int i) {
    const bool is_cast = i % 2 == 0;
    return concat("Cu", i, "Ni", 91 - i, ",", i == 1 ? "<1E-10" : concat(is_cast ? 10 : 50), ",",
                  std::array{"bcc", "fcc", "=hcp"}.at((i - 1) / 30), ",",
                  is_cast      ? "CAST"
                  : i % 3 == 0 ? "anneal"
                               : "ANNEAL",
                  ",", i % 10 == 0 ? "" : concat(300 + i % 4 * 325));
  });
  const std::string columns = "--targets y,phase --conditions process,T ";
  ASSERT_TRUE(exits(train("own", "run", columns + "--stop-after 30"), 0, {"90 rows kept", "categories from column 3"}));
  ASSERT_TRUE(exits(train("own", "run", columns + "--resume"), 0));
  const PrintedTable table = predict(
      "sample_id,formula,T,process\na,Cu45Ni46,300,cast\nb,Cu75Ni16,,ANNEAL\nc,Cu45Ni46,5000,CAST\nd,CuNi,300,"
      "ROLLED\n");
  EXPECT_THAT(table["sample_id"], ElementsAre("a", "b", "c", "d"));
  EXPECT_THAT(table["phase_predicted"], ElementsAre("fcc", "\"'=hcp\"", "fcc", ""));
  EXPECT_THAT(table["far_from_training"], ElementsAre("false", "false", "true", ""));
  EXPECT_THAT(table["left_out"], ElementsAre("", "", "", "bad_condition"));
  EXPECT_EQ(table["read_as"][0], "Cu45Ni46");
  EXPECT_NEAR(table.numbers("y_predicted")[0], 10, 5);
  EXPECT_NEAR(table.numbers("y_predicted")[1], 50, 5);
  EXPECT_GT(table.numbers("phase=fcc_probability")[0], 0.8);
}

TEST_F(Experiments, CrossValidationGivesEachRowASpreadAndABaseline) {
  write_rows("t.csv", "formula,y", 30, [](int i) { return concat("Cu", i, "Ni", 31 - i, ",", i); });
  const std::string line = "cv own.yaml --json --set data.folds=2 --set model.trees=0 --predictions ";
  EXPECT_TRUE(exits(keel(line + "t.csv"), 2, {"will not replace it"}));
  const std::vector<Json> scores = json_lines(keel(line + "rows.csv").out);
  const PrintedTable rows(ChildResult{.out = text("rows.csv")});
  ASSERT_EQ(rows["fold"].size(), 30);
  std::array<double, 2> errors{};
  for (size_t i = 0; i < 30; ++i) {
    EXPECT_EQ(rows.numbers("value")[i], i + 1);
    errors.at(std::stoi(rows["fold"][i])) += std::abs(rows.numbers("prediction")[i] - rows.numbers("value")[i]) / 15;
  }
  EXPECT_NEAR(scores.at(2).at("mae"), (errors[0] + errors[1]) / 2, 1e-6);
  EXPECT_NEAR(scores.at(2).at("mae_spread"), std::abs(errors[0] - errors[1]) / std::sqrt(2), 1e-6);
  EXPECT_NEAR(scores.at(2).at("baseline_mae"), 8, 2);
}

TEST_F(Experiments, AWorkbookReadsAsItsFirstSheetWouldInCsv) {
  constexpr const char* kWriter = R"(
import openpyxl
book = openpyxl.Workbook()
sheet = book.create_sheet("Größe")
for row in [["Alloys of May"], [], ["formula", "y"], *([f"Cu{i}Ni{31 - i}", i / 8] for i in range(1, 31)), ["Xx", 1]]:
    sheet.append(row)
book.create_sheet("Notes").append(["formula"])
book.save(sys.argv[1]))";
  ASSERT_EQ(Child(python_command(kWriter, {"openpyxl", "", ""}) + Strings{folder / "t.xlsx"}).wait().exit_code, 0);
  write_rows("t.csv", "formula,y", 30, [](int i) { return concat("Cu", i, "Ni", 31 - i, ",", i / 8.0); });
  ASSERT_TRUE(exits(train("own", "plain", "--set model.trees=0"), 0));
  ASSERT_TRUE(exits(train("own", "run", "--set model.trees=0 --set data.path=t.xlsx"), 0,
                    {"reading the sheet 'Größe', and not 'Sheet', 'Notes'", "first on line 34"}));
  EXPECT_EQ(keel("predict run t.csv").out, keel("predict plain t.csv").out);
  fs::copy(folder / "t.csv", folder / "false.xlsx");
  EXPECT_TRUE(exits(keel("predict run false.xlsx"), 2, {"cannot read the workbook false.xlsx"}));
}

TEST_F(Experiments, WhatHasNoReportedTcIsPredictedAndRankedLow) {
  write_rows("t.csv", "formula,tc,split", 120, [](int i) {
    return concat(i % 2 == 0 ? concat("Na", i, "Cl", 121 - i, ",0") : concat("Nb", i, "Sn", 121 - i, ",", 10 + i / 10),
                  i % 5 == 0 ? ",val" : ",train");
  });
  ASSERT_TRUE(exits(
      train("vae", "run", "--set data.path=t.csv --set model.tc_predictor.members=1 --set model.tc_predictor.trees=20"),
      0));
  const PrintedTable table = predict("Na119Cl2\nNb118Sn3\n", "--maximize tc");
  EXPECT_THAT(table.numbers("tc_predicted"), ElementsAre(0, ::testing::DoubleNear(21, 1)));
  EXPECT_THAT(table.numbers("tc_low"), ElementsAre(0, ::testing::Gt(10)));
  EXPECT_THAT(table.numbers("superconducts_probability"), ElementsAre(0, 1));
  EXPECT_THAT(table.numbers("expected_improvement"), ElementsAre(0, ::testing::Gt(0)));
  EXPECT_THAT(PrintedTable(keel("generate run --count 2")).header,
              ::testing::IsSupersetOf({"superconducts_probability", "far_from_training"}));
}

TEST_F(Experiments, RediscoveryFindsTheGapsOfAFamilyAndRefusesWhatTheRunSaw) {
  std::string table = "formula,tc,split\n";
  const Strings metals{"Ti", "Zr", "Hf", "V", "Nb", "Ta"};
  const Strings others{"C", "N", "Si", "Ge", "B"};
  for (size_t i = 0; i < 30; ++i)
    table += concat(metals[i / 5], "3", others[i % 5], "1,9,", i == 7 ? "test\n" : i == 29 ? "val\n" : "train\n");
  folder.write("t.csv", table);
  ASSERT_TRUE(exits(train("vae", "run",
                          "--set data.path=t.csv --set train.steps=200 --set train.batch_size=32 --set train.lr=1e-2 "
                          "--set scheduled_sampling.mode=off --set model.max_tokens=6"),
                    0));
  folder.write("list.csv", "formula\nZr3Si\nZr5N3\nXeF2\nKrF2\n");
  const std::vector<Json> lines = json_lines(keel("eval run --rediscover list.csv --count 100 --json").out);
  ASSERT_EQ(lines.size(), 2);
  EXPECT_EQ(lines[0].at("method"), "model");
  EXPECT_THAT(lines[0].at("element_sets").get<double>(), ::testing::AnyOf(0.25, 0.5));
  EXPECT_EQ(lines[1].at("method"), "substitution");
  EXPECT_EQ(lines[1].at("compositions"), 0.25);
  EXPECT_EQ(lines[1].at("element_sets"), 0.25);
  EXPECT_TRUE(exits(keel("eval run --rediscover t.csv"), 2, {"t.csv:2: the run has seen 'Ti3C1'"}));
}

}  // namespace
}  // namespace keel::testing
