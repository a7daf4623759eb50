#include "support/program.hpp"

namespace keel::testing {
namespace {

using TrainedRun = ProgramWith<std::string>;
KEEL_ON_BOTH_DEVICES(TrainedRun, "vae", "lm");

TEST_P(TrainedRun, HasTheFilesOfTheContractAndEvalRepeatsItsLastLine) {
  const ChildResult result = train(GetParam(), "run", "--set train.log_every=2 --set train.eval_every=4");
  ASSERT_TRUE(exits(result, 0, {"step 6/6", "finished 6 steps (0 skipped"}));
  EXPECT_THAT(result.out, AllOf(HasSubstr("synthetic"), HasSubstr("Next: "), Not(HasSubstr("step 6/6"))));
  Strings files = files_in("run");
  std::erase(files, "table.json");
  EXPECT_THAT(files, ElementsAre("checkpoints", "config.yaml", "events.jsonl", StartsWith("events.out.tfevents."),
                                 "heartbeat.json", "metrics.jsonl", "run.json"));
  EXPECT_THAT(files_in("run/checkpoints/step-6"),
              ElementsAre("SHA256SUMS", "model.safetensors", "state.json", "training.safetensors"));
  for (const char* file : {"run/run.json", "run/heartbeat.json"}) EXPECT_EQ(json(file).at("version"), 1) << file;
  EXPECT_EQ(json("run/checkpoints/step-6/state.json").at("version"), 2);
  EXPECT_THAT(text("run/config.yaml"), AllOf(HasSubstr("log_every: 2"), HasSubstr("weight_decay: 0.1")));
  EXPECT_THAT(events("run"), IsEmpty());

  const std::vector<Json> lines = metrics("run");
  Strings order;
  for (const Json& line : lines) {
    order.push_back(concat(line.at("split").get<std::string>(), " ", line.at("step")));
    EXPECT_GT(line.at("loss").get<double>(), 0);
    EXPECT_EQ(line.at("data"), "synthetic");
  }
  ASSERT_THAT(order, ElementsAre("train 2", "train 4", "val 4", "train 6", "val 6"));
  EXPECT_EQ(lines[0].at("backend"), on_gpu() ? "cuda" : "reference");
  const bool vae = GetParam() == "vae";
  EXPECT_THAT(project_keys(lines[0]),
              IsSupersetOf(words_of(vae ? "lr token_accuracy exact_match_forced replaced_share formula_loss tc_loss "
                                          "magpie_loss stoichiometry_loss kl_loss"
                                        : "lr gate_compressed gate_selected gate_window gate_entropy")));
  EXPECT_THAT(project_keys(lines[4]),
              IsSupersetOf(words_of(vae ? "exact_match exact_match_forced token_accuracy tc_mae tc_rmse kl active_units"
                                        : "perplexity bits_per_byte")));

  const ChildResult evaluation = keel("eval run --json" + device());
  ASSERT_TRUE(exits(evaluation, 0));
  EXPECT_THAT(json_lines(evaluation.out), ElementsAre(lines.back()));
}

using Train = Program;

TEST_F(Train, TheResolvedConfigRepeatsTheRunAndTheSeedChangesIt) {
  ASSERT_TRUE(exits(train("vae", "first", "--set train.lr=1e-4"), 0));
  ASSERT_TRUE(exits(train("first/config", "again"), 0));
  ASSERT_TRUE(exits(train("first/config", "other", "--set train.seed=2"), 0));
  EXPECT_EQ(text("again/config.yaml"), text("first/config.yaml"));
  EXPECT_EQ(checksums("again", 6), checksums("first", 6));
  EXPECT_NE(losses("other"), losses("first"));
}

TEST_F(Train, ARunIsReplacedOnlyWhenAskedAndOnlyByOneThatCanStart) {
  ASSERT_TRUE(exits(train("lm", "run"), 0));
  folder.write("run/notes.txt", "mine");
  const std::string before = text("run/metrics.jsonl");
  EXPECT_TRUE(exits(train("lm", "run"), 2, {"--resume", "--overwrite"}));
  EXPECT_TRUE(exits(train("lm", "run", "--overwrite --set data.path=absent.txt"), 2, {"absent.txt"}));
  EXPECT_EQ(text("run/metrics.jsonl"), before);

  ASSERT_TRUE(exits(train("lm", "run", "--overwrite --set train.steps=2"), 0));
  EXPECT_THAT(files_in("run/checkpoints"), ElementsAre("step-2"));
  EXPECT_EQ(metrics("run").size(), 3);
  EXPECT_EQ(text("run/notes.txt"), "mine");
}

TEST_F(Train, AFolderThatIsNoRunIsNeverWrittenTo) {
  make_folders(folder / "thesis");
  folder.write("thesis/config.yaml", "mine");
  EXPECT_TRUE(exits(train("lm", "thesis", "--overwrite"), 2, {"is not a run"}));
  EXPECT_THAT(files_in("thesis"), ElementsAre("config.yaml"));
  EXPECT_EQ(text("thesis/config.yaml"), "mine");
}

TEST_F(Train, DefaultFoldersAreNumberedAndResumeTakesTheNewest) {
  for (const char* flag : {"--stop-after 1", "--stop-after 2", "--resume"})
    ASSERT_TRUE(exits(keel(concat("train lm.yaml ", flag, device())), 0));
  EXPECT_THAT(files_in("runs"), ElementsAre("lm", "lm-2"));
  EXPECT_THAT(files_in("runs/lm/checkpoints"), ElementsAre("step-1"));
  EXPECT_THAT(files_in("runs/lm-2/checkpoints"), ElementsAre("step-2", "step-6"));
}

TEST_F(Train, ATerminalGetsAProgressBarAndAFileGetsPlainLines) {
  const ChildResult plain = train("lm", "plain");
  EXPECT_THAT(plain.err, ContainsRegex("step 3/6  loss [0-9.]+  [0-9.]+ steps/s  [0-9ms]+ left"));
  EXPECT_EQ(plain.err.find_first_of("\r\033"), std::string::npos);

  std::string shell_line;
  for (const std::string& word : command(training("lm", "terminal", "--set train.steps=60")))
    shell_line += " '" + word + "'";
  const ChildResult terminal = Child({"script", "-qec", shell_line, "/dev/null"}).wait(kPatienceSeconds);
  ASSERT_TRUE(exits(terminal, 0));
  EXPECT_THAT(terminal.out, ContainsRegex("\\[[#.]{20}\\] [0-9]+/60  loss [0-9.]+  [0-9.]+ steps/s  [0-9ms]+ left"));
  EXPECT_THAT(terminal.out, Not(HasSubstr("step 3/60")));
}

using Eval = Program;

TEST_F(Eval, TakesAnotherPartOrAnotherFile) {
  ASSERT_TRUE(exits(train("vae", "run"), 0));
  const auto evaluate = [&](const std::string& more) {
    return Json::parse(keel("eval run --json " + more + device()).out);
  };
  const Json test = evaluate("--split test");
  EXPECT_EQ(test.at("split"), "test");
  EXPECT_NE(test.at("loss"), metrics("run").back().at("loss"));

  folder.write("mine.csv", "formula,tc,split\nMgB2,39,train\nNb3Sn,18,val\nNb3Ge,23,test\nFeSe,8,test\n");
  const Json whole = evaluate("--data mine.csv");
  EXPECT_EQ(whole.at("rows"), 4);
  EXPECT_FALSE(whole.contains("data")) << "these rows are not synthetic";
  EXPECT_EQ(evaluate("--data mine.csv --split test").at("rows"), 2);
  EXPECT_THAT(keel("eval run" + device()).out, ContainsRegex("\nexact_match +[0-9]"));
  EXPECT_TRUE(exits(keel("eval run --data absent.csv" + device()), 2, {"absent.csv"}));
}

TEST_F(Eval, FindsTheBestCheckpointWhichPruningSpares) {
  // The more it learns of one text, the worse it predicts the other.
  folder.write("a.txt", std::string(2000, 'a'));
  folder.write("b.txt", std::string(200, 'b'));
  ASSERT_TRUE(exits(train("lm", "run",
                          "--set data.path=a.txt --set data.validation_path=b.txt --set train.steps=30 "
                          "--set train.lr=3e-2 --set train.eval_every=2 --set train.keep_checkpoints=1"),
                    0));
  std::vector<Json> lines = metrics("run");
  std::erase_if(lines, [](const Json& line) { return line.at("split") != "val"; });
  const Json best =
      *std::ranges::min_element(lines, {}, [](const Json& line) { return line.at("loss").get<double>(); });
  ASSERT_NE(best, lines.back());
  EXPECT_THAT(files_in("run/checkpoints"),
              ::testing::UnorderedElementsAre(concat("step-", best.at("step")), "step-30"));
  EXPECT_EQ(Json::parse(keel("eval run --json --checkpoint best" + device()).out), best);
  EXPECT_EQ(Json::parse(keel("eval run --json --checkpoint 30" + device()).out), lines.back());
  EXPECT_TRUE(exits(keel("eval run --checkpoint 29" + device()), 2, {"no checkpoint of step 29", "30"}));
}

using TrainOnGpu = Program;

TEST_F(TrainOnGpu, AShapeThatTheKernelsLackIsRefusedAtStartUp) {
  EXPECT_TRUE(exits(train("lm", "run", "--set model.head_size=48"), 2, {"48", "64", "128"}));
  EXPECT_FALSE(has("run"));
}

}  // namespace
}  // namespace keel::testing
