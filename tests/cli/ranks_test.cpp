#include "support/ranks.hpp"

#include <csignal>

#include "support/conversations.hpp"

namespace keel::testing {
namespace {

/// Five rows of uneven lengths, which two ranks share as three and two; and a bucket for every few parameters.
std::string uneven(const std::string& task) {
  return std::string("--set train.batch_size=5 --set train.eval_every=3 --set ranks.bucket_mib=0.01 ") +
         (task == "vae"
              ? "--set model.dropout=0 --set train.eval_batch_size=7 "
              : "--set data.separate_documents=true --set data.max_documents=2 --set train.eval_batch_size=1 "
                "--set data.sequence_length=400 --set data.validation_tokens=900 --set data.validation_share=0.2 "
                "--set train.activation_checkpointing=true --set model.tie_embeddings=true ");
}

using RanksOfATask = Ranks;
INSTANTIATE_TEST_SUITE_P(Cpu, RanksOfATask, ::testing::Values("vae", "lm"), named_by_value);

using RanksWith = Ranks;
INSTANTIATE_TEST_SUITE_P(Cpu, RanksWith, ::testing::Values("lora", "trees", "forecaster"), named_by_value);

TEST_P(RanksWith, TwoMatchOne) {
  const std::string& task = GetParam();
  const std::string steps =
      "train: {steps: 4, batch_size: 5, warmup_steps: 1, log_every: 1}\nranks: {bucket_mib: 0.01}\n";
  folder.write(
      "trees.yaml",
      "task: property_model\ndata: {synthetic_rows: 100}\nmodel: {trees: 3, width: 16, input_dropout: 0}\n" + steps);
  folder.write("forecaster.yaml",
               "task: forecaster\ndata: {synthetic_rows: 300}\nmodel: {patch: 4, context: 16, width: 16}\n" + steps);
  folder.write("lora.yaml", concat(kTinyLm, "lora: {rank: 2, tokens: [97, 5]}\n"));
  const std::string more = task == "lora" ? "--set train.init_from=base --set train.batch_size=3" : "";
  if (task == "lora") {
    ASSERT_TRUE(exits(train("lm", "base"), 0));
  }
  ASSERT_TRUE(exits(train(task, "one", more), 0));
  ASSERT_TRUE(exits(launch(2, training(task, "two", more)), 0));
  expect_same_metrics("two", "one");
}

TEST_F(Ranks, ShareThePreferencePairsAndTheirReferenceAndResume) {
  folder.write("chat.jinja", kPlainTemplate);
  folder.write("pairs.jsonl", preference_lines(600));
  const std::string pairs =
      "--set train.init_from=base --set data.path=pairs.jsonl --set data.chat_template=chat.jinja --set "
      "train.batch_size=3 ";
  ASSERT_TRUE(exits(train("lm", "base"), 0));
  ASSERT_TRUE(exits(train("lm", "one", pairs), 0));
  ASSERT_TRUE(exits(launch(2, training("lm", "two", pairs + "--stop-after 2")), 0));
  ASSERT_TRUE(exits(launch({training("lm", "two", pairs + "--resume"), training("lm", "unused", pairs)}), 0));
  EXPECT_EQ(text("two/reference.json"), text("one/reference.json"));
  EXPECT_NEAR(metrics("two").back().at("loss").get<double>(), metrics("one").back().at("loss").get<double>(), 1e-5);
}

TEST_P(RanksOfATask, TwoMatchOneAndOnlyTheFirstWrites) {
  const std::string& task = GetParam();
  ASSERT_TRUE(exits(train(task, "one", uneven(task)), 0));
  ASSERT_TRUE(exits(launch({training(task, "two", uneven(task)), training(task, "unused", uneven(task))}), 0,
                    {"among 2 ranks", "Gloo"}));
  expect_same_metrics("two", "one");
  EXPECT_NE(metrics("one")[0].at("tokens"), metrics("one")[1].at("tokens")) << "the lengths are meant to be uneven";
  EXPECT_EQ(events("two").size(), events("one").size());
  EXPECT_FALSE(has("unused"));
}

TEST_P(RanksOfATask, ResumeWithAnotherNumberOfRanks) {
  // Two ranks have two micro-batches and one; three have one each. Gates are read from the first alone, so none here.
  const std::string& task = GetParam();
  const std::string rows = "--set train.batch_size=1 --set train.accumulation=3 --set model.attention=window " +
                           std::string(task == "vae" ? "--set model.dropout=0 " : "");
  ASSERT_TRUE(exits(train(task, "one", rows), 0));
  ASSERT_TRUE(exits(launch(2, training(task, "run", rows + "--stop-after 2")), 0));
  ASSERT_TRUE(exits(launch(3, training(task, "run", rows + "--stop-after 4 --resume")), 0, {"resuming after step 2"}));
  ASSERT_TRUE(exits(train(task, "run", rows + "--resume"), 0, {"resuming after step 4"}));
  expect_same_metrics("run", "one");
}

TEST_P(RanksOfATask, RollBackTogetherAsOneProcessDoes) {
  const std::string& task = GetParam();
  const std::string healing = uneven(task) + "--set guards.recovery=rollback --set train.checkpoint_every=2 ";
  ASSERT_TRUE(exits(train(task, "one", healing + "--inject nan-grad@4"), 0));
  ASSERT_TRUE(exits(launch(2, training(task, "two", healing + "--inject nan-grad@4")), 0,
                    {"on rank 1", "Rolling back to step 3"}));
  expect_same_metrics("two", "one");
  EXPECT_TRUE(exits(launch(2, training(task, "fast", healing + "--set train.lr=3e3")), 0, {"Rolling back to step 0"}));
}

TEST_F(Ranks, AResumedJobHasTheBitsOfAnUnbrokenOne) {
  const std::string half = "--set train.precision=fp16 --set train.loss_scale.growth_steps=2 --profile ";
  ASSERT_TRUE(exits(launch(2, training("vae", "whole", half)), 0));
  ASSERT_TRUE(exits(launch(2, training("vae", "run", half + "--stop-after 3")), 0));
  ASSERT_TRUE(exits(launch(2, training("vae", "run", half + "--resume")), 0));
  EXPECT_EQ(checksums("run", 6), checksums("whole", 6));
  EXPECT_THAT(text("run/profile.json"), HasSubstr("summing over ranks"));
}

// --inject plants these on the last rank alone.
using FaultOnOneRank = Ranks;
INSTANTIATE_TEST_SUITE_P(Cpu, FaultOnOneRank, ::testing::Values("bad-token", "nan-grad", "autocast-switch"),
                         named_by_value);

TEST_P(FaultOnOneRank, StopsAllAndTheBundleNamesTheRank) {
  ASSERT_TRUE(exits(launch(2, training("lm", "run", concat("--inject ", GetParam(), "@3"))), 3,
                    {" at step 3 on rank 1: ", "Nothing is lost"}));
  EXPECT_EQ(json("run/crashes/step-3/report.json").at("rank"), 1);
  EXPECT_EQ(events("run").back().at("rank"), 1);
  ASSERT_TRUE(exits(launch(2, training("lm", "healthy", "--stop-after 2")), 0));
  for (const std::string file : {"model-1-of-2.safetensors", "training-2-of-2.safetensors"})
    EXPECT_TRUE(text("run/checkpoints/step-2/" + file) == text("healthy/checkpoints/step-2/" + file)) << file;
  EXPECT_TRUE(exits(keel("replay run/crashes/step-3"), 0));
}

TEST_F(Ranks, ABadBatchOnOneRankIsSkippedOnAll) {
  const std::string skips = "--set guards.token_bounds=skip --inject bad-token@3";
  ASSERT_TRUE(exits(launch(2, training("lm", "two", skips)), 0, {"token_bounds at step 3 on rank 1", "1 skipped"}));
  ASSERT_TRUE(exits(train("lm", "one", skips), 0));
  expect_same_metrics("two", "one");
}

TEST_F(Ranks, BadDataThatAllRanksSeeIsLaidToTheRankWhoseRowItIs) {
  std::vector<uint16_t> ids(400, 'a');
  const auto write = [&](const char* name) {
    folder.write(name, {reinterpret_cast<const char*>(ids.data()), ids.size() * sizeof(uint16_t)});
  };
  write("good.bin");
  ids[150] = 999;
  write("bad.bin");
  ASSERT_TRUE(exits(launch(2, training("lm", "run", "--set data.path=bad.bin")), 3, {"bad.bin, token 150"}));
  const Json event = events("run").at(0);
  EXPECT_THAT(event.at("message").get<std::string>(), HasSubstr(concat("at row ", event.at("rank"), ",")));

  const std::string in_validation = "--set data.path=good.bin --set data.validation_path=bad.bin ";
  EXPECT_TRUE(exits(launch(2, training("lm", "other", in_validation + "--set train.eval_batch_size=1")), 3,
                    {"token_bounds at step 6 on rank 1: in the val part", "weights are kept"}));
}

using ErrorOnOneRank = Ranks;
INSTANTIATE_TEST_SUITE_P(Cpu, ErrorOnOneRank, ::testing::Values("oom", "stall"), named_by_value);

TEST_P(ErrorOnOneRank, EndsAllWithABundle) {
  const bool stalls = GetParam() == "stall";
  const std::string fault = concat("--set train.checkpoint_every=2 --inject ", GetParam(), "@4 ",
                                   stalls ? "--set guards.stall_seconds=5" : "--memory-limit 200MiB");
  ASSERT_TRUE(exits(launch(2, training("lm", "run", fault)), stalls ? 3 : 4,
                    {stalls ? "stall at step 4 on rank 1" : "out_of_memory at step 4 on rank 1", "after step 2"}));
  EXPECT_EQ(json("run/crashes/step-4/report.json").at("rank"), 1);
  EXPECT_TRUE(exits(keel("replay run/crashes/step-4"), 0));
}

using LostRank = Ranks;
INSTANTIATE_TEST_SUITE_P(Cpu, LostRank, ::testing::Values("killed-0", "killed-1", "frozen-0", "frozen-1"),
                         named_by_value);

TEST_P(LostRank, EndsTheJobWhichThenResumes) {
  const size_t victim = GetParam().ends_with('1') ? 1 : 0;
  const std::string options = concat(kEndless, "--set train.checkpoint_every=2 --set ranks.timeout_seconds=5 ");
  std::deque<Child> ranks = start(Strings(2, training("lm", "run", options)));
  ASSERT_TRUE(eventually([&] { return has_logged(4); }));
  ranks[victim].send(GetParam().starts_with("killed") ? SIGKILL : SIGSTOP);
  EXPECT_TRUE(exits(ranks[1 - victim].wait(kPatienceSeconds), 4, {concat("rank ", victim, " is lost")}));
  ranks.clear();

  const size_t steps = metrics("run").size() + 2;
  ASSERT_TRUE(exits(train("lm", "run", concat(options, "--resume --stop-after ", steps)), 0, {"resuming after"}));
  EXPECT_EQ(metrics("run").size(), steps);
}

TEST_F(Ranks, ASignalToOneRankStopsAllAtOneStep) {
  std::deque<Child> ranks = start(Strings(2, training("lm", "run", kEndless)));
  ASSERT_TRUE(eventually([&] { return has_logged(3); }));
  ranks[1].send(SIGTERM);
  ASSERT_TRUE(exits(outcome(ranks), 128 + SIGTERM, {"stopped by SIGTERM"}));
  EXPECT_THAT(files_in("run/checkpoints"), ElementsAre(concat("step-", metrics("run").size())));
}

TEST_F(Ranks, AJobThatCannotWorkEndsBeforeItWrites) {
  const std::string usual = training("lm", "run");
  EXPECT_TRUE(
      exits(launch({usual, usual + "--set train.lr=0.5"}), 2, {"train.lr is 0.003 on rank 0 and 0.5 on rank 1"}));
  EXPECT_TRUE(exits(launch({usual, usual + "--set data.path=absent.txt"}), 2, {"on rank 1", "absent.txt"}));
  EXPECT_TRUE(exits(start({usual}, 3)[0].wait(), 2, {"share the 2 rows", "train.accumulation"}));
  EXPECT_TRUE(exits(start({usual + "--set guards.out_of_memory=split"}, 2)[0].wait(), 2, {"cannot split"}));
  EXPECT_TRUE(exits(start({usual + "--set ranks.timeout_seconds=1"}, 2)[0].wait(), 4, {"have not come", "s: 1"}));
  EXPECT_FALSE(has("run"));
}

TEST_F(Ranks, MpirunLaunchesThem) {
  if (!fs::exists("/usr/bin/mpirun.openmpi")) GTEST_SKIP() << "needs Open MPI";
  prefix = words_of(concat("MASTER_PORT=", free_port(),
                           " /usr/bin/mpirun.openmpi -n 2 --allow-run-as-root --oversubscribe --bind-to none"
                           " --mca plm isolated --mca oob_tcp_if_include lo"));
  EXPECT_TRUE(exits(train("lm", "run"), 0, {"2 ranks of mpirun at 127.0.0.1", "finished 6 steps"}));
}

using OneRankOnAGpu = Ranks;
INSTANTIATE_TEST_SUITE_P(Nccl, OneRankOnAGpu, ::testing::Values("vae", "lm"), named_by_value);

TEST_P(OneRankOnAGpu, StaysAGraphMatchesAPlainRunAndStopsOnAFault) {
  const std::string& task = GetParam();
  const std::string options = "--deterministic --set train.accumulation=2 --set ranks.bucket_mib=0.01 ";
  ASSERT_TRUE(exits(train(task, "plain", options), 0));
  ASSERT_TRUE(exits(launch(1, training(task, "run", options + "--inject bad-token@5")), 3,
                    {"NCCL", "token_bounds at step 5 on rank 0", "Nothing is lost"}));
  ASSERT_TRUE(exits(launch(1, training(task, "run", options + "--resume")), 0, {"1 as a graph"}));
  EXPECT_EQ(losses("run"), losses("plain"));

  const std::string healing = options + "--set train.lr=3e3 --set train.steps=20 --set guards.recovery=rollback";
  ASSERT_TRUE(exits(train(task, "alone", healing), 0));
  ASSERT_TRUE(exits(launch(1, training(task, "healed", healing)), 0, {"Rolling back to step 0"}));
  EXPECT_EQ(losses("healed"), losses("alone"));
}

}  // namespace
}  // namespace keel::testing
