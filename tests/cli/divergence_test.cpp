// Runs that go wrong by themselves, the checkpoints that they keep, and how they heal.

#include "core/random.hpp"
#include "support/program.hpp"

namespace keel::testing {
namespace {

class Divergence : public ProgramWith<std::string> {
 protected:
  static std::string settings(const std::string& keys) {
    std::string flags;
    for (const std::string& key : words_of(keys)) flags += " --set " + key;
    return flags + " ";
  }

  [[nodiscard]] std::vector<Json> rollbacks(const std::string& run) const {
    std::vector<Json> found = events(run);
    std::erase_if(found, [](const Json& event) { return event.at("action") != "rollback"; });
    return found;
  }

  /// The checkpoint's checksums and the metrics.
  [[nodiscard]] std::string state_of(const std::string& run, int step) const {
    return checksums(run, step) + Json(metrics(run)).dump();
  }
};
KEEL_ON_BOTH_DEVICES(Divergence, "vae", "lm");

TEST_P(Divergence, ASuddenOneIsNamedWithItsCauseAndKeepsItsWeights) {
  for (const std::string rate : {"2", "3e3"}) {
    const ChildResult result = train(GetParam(), rate, "--deterministic" + settings("train.steps=60 train.lr=" + rate));
    ASSERT_TRUE(exits(result, 3,
                      {"divergence", "The run was last healthy", "what grew first was the weights of ",
                       "lower train.lr", "--resume-from healthy starts again at step 1"}));
    EXPECT_THAT(result.err, Not(HasSubstr("Nothing is lost")));
    const Json stop = events(rate).back();
    // Another guard rejects its step, and leaves the weights in the bundle.
    EXPECT_TRUE(has(stop.at("guard") == "divergence" ? rate + "/checkpoints"
                                                     : concat(rate, "/crashes/step-", stop.at("step"), "/checkpoint")));
    EXPECT_THAT(keel(concat("replay ", rate, "/crashes/step-", stop.at("step"))).out,
                HasSubstr(concat("Reproduced: ", stop.at("guard").get<std::string>(), " at step ", stop.at("step"))));
  }
  EXPECT_TRUE(exits(train(GetParam(), "2", "--resume-from healthy"), 0, {"no healthy checkpoint", "finished 6 steps"}));
}

TEST_P(Divergence, ASlowOneKeepsItsLastHealthyCheckpointAndTheRestIsSetAside) {
  const std::string often = settings("train.steps=200 train.checkpoint_every=2 train.keep_checkpoints=1");
  ASSERT_TRUE(
      exits(train(GetParam(), "run", often + settings("train.lr=10 train.warmup_steps=200")), 3, {"divergence"}));
  const Json stop = events("run").back();
  const int healthy = stop.at("healthy_step").get<int>() / 2 * 2;
  ASSERT_GT(healthy, 0);
  const std::string sums = checksums("run", healthy);
  const std::string log = text("run/metrics.jsonl");
  Strings later = files_in("run/checkpoints");
  std::erase(later, concat("step-", healthy));

  ASSERT_TRUE(exits(train(GetParam(), "run", concat(often, "--resume-from healthy --stop-after ", healthy)), 0,
                    {concat("resuming after step ", healthy), "set aside in run/set-aside/1"}));
  EXPECT_EQ(checksums("run", healthy), sums);
  EXPECT_EQ(text("run/set-aside/1/metrics.jsonl"), log);
  EXPECT_THAT(files_in("run/set-aside/1"), IsSupersetOf(later));
  EXPECT_EQ(metrics("run").back().at("step"), healthy);
}

TEST_P(Divergence, AGoodCheckpointOutlivesAResumptionThatRuinsTheRunWhateverThePolicy) {
  for (const std::string policy : {"stop", "warn", "off"}) {
    ASSERT_TRUE(exits(train(GetParam(), policy, settings("train.steps=30")), 0));
    const std::string sums = checksums(policy, 30);
    const ChildResult result =
        train(GetParam(), policy,
              "--resume" + settings("train.steps=60 train.lr=3e3 train.checkpoint_every=1 train.eval_every=0 "
                                    "guards.non_finite_gradient=skip guards.divergence=" +
                                    policy));
    EXPECT_THAT(result.err, HasSubstr("the learning rate jumps from "));
    EXPECT_EQ(
        result.err.find("divergence at") != std::string::npos || result.err.find("divergence:") != std::string::npos,
        policy != "off")
        << result.err;
    EXPECT_THAT(result.err, Not(HasSubstr("Nothing is lost")));
    EXPECT_EQ(checksums(policy, 30), sums);
    EXPECT_TRUE(exits(train(GetParam(), policy, "--resume-from healthy" + settings("train.steps=31")), 0,
                      {"resuming after step 30"}));
  }
}

TEST_P(Divergence, RollbackHealsARateThatIsFarTooHigh) {
  ASSERT_TRUE(exits(train(GetParam(), "tuned", settings("train.steps=80 train.lr=1e-2")), 0));
  ASSERT_TRUE(exits(train(GetParam(), "run", settings("train.steps=80 train.lr=2 guards.recovery=rollback")), 0,
                    {"Rolling back to step 0", "lowered from 2 to 0.016", "rolled back once"}));
  EXPECT_EQ(rollbacks("run").size(), 1);
  EXPECT_EQ(metrics("run").size(), 81);
  EXPECT_LT(losses("run").back(), 1.1 * losses("tuned").back());
  EXPECT_TRUE(exits(keel("report run --out page.html" + device()), 0));
  EXPECT_THAT(text("page.html"), HasSubstr("Rolling back to step 0"));
}

TEST_P(Divergence, AHealedRunIsTheSameWhereverItWasInterruptedAndItsLaterFailureReplays) {
  const std::string flags = "--deterministic --inject nan-grad@27 --inject nan-weight@45" +
                            settings(
                                "train.steps=50 train.checkpoint_every=10 train.keep_checkpoints=1 "
                                "guards.recovery=rollback");
  ASSERT_TRUE(exits(train(GetParam(), "whole", flags), 0, {"rolled back 2 times"}));
  const std::vector<Json> healed = rollbacks("whole");
  ASSERT_EQ(healed.size(), 2);
  EXPECT_EQ(healed[0].at("step"), 27);
  EXPECT_EQ(healed[0].at("to_step"), 20);
  EXPECT_EQ(healed[0].at("skipped"), 7);
  EXPECT_EQ(healed[0].at("lr_factor"), 1);
  EXPECT_EQ(healed[1].at("step"), 38);
  EXPECT_DOUBLE_EQ(healed[1].at("lr_factor"), 1.0 / 3);

  for (const char* stop : {"--stop-after 24", "--stop-after 33", "--stop-after 41", ""})
    ASSERT_TRUE(exits(train(GetParam(), "parts", concat(flags, "--resume-if-exists ", stop)), 0));
  EXPECT_EQ(state_of("parts", 50), state_of("whole", 50));
  EXPECT_EQ(events("parts"), events("whole"));

  ASSERT_TRUE(exits(train(GetParam(), "failed", flags + "--inject bad-token@50"), 3, {"token_bounds"}));
  EXPECT_TRUE(exits(keel("replay failed/crashes/" + files_in("failed/crashes").at(0)), 0, {"token_bounds"}));
}

TEST_P(Divergence, RollbackGivesUpAfterItsTries) {
  ASSERT_TRUE(exits(
      train(GetParam(), "run", "--inject nan-grad@4+" + settings("guards.recovery=rollback guards.max_rollbacks=2")), 3,
      {"(try 2 of 2)", "outlasted 2 rollbacks"}));
  EXPECT_EQ(rollbacks("run").size(), 2);
  EXPECT_TRUE(exits(keel("replay run/crashes/" + files_in("run/crashes").at(0)), 0));
}

TEST_F(Divergence, OddButHealthyRunsGoOn) {
  const std::string strict = settings("train.steps=150 train.log_every=50");
  ASSERT_TRUE(exits(train("vae", "base", strict + settings("train.batch_size=16")), 0));
  EXPECT_TRUE(
      exits(train("vae", "kl", strict + settings("train.init_from=base loss.kl=5 loss.kl_warmup_steps=150")), 0));
  EXPECT_TRUE(exits(train("vae", "one", strict + settings("train.init_from=base train.batch_size=1")), 0));
  EXPECT_TRUE(exits(train("lm", "lm", strict + settings("train.batch_size=1 train.warmup_steps=0 train.clip=0")), 0));
}

TEST_F(Divergence, FineTuningThatEndsWorseThanItBeganIsCaught) {
  ASSERT_TRUE(exits(train("lm", "base", settings("train.steps=300 train.lr=1e-2 train.batch_size=8")), 0));
  EXPECT_TRUE(exits(train("lm", "run",
                          settings("train.init_from=base train.steps=25 train.batch_size=8 train.lr=0.07 "
                                   "train.final_lr_share=1")),
                    3, {"divergence at step 25: the run ends at a loss of ", "The last weights are kept"}));
  EXPECT_TRUE(has("run/checkpoints/step-25"));

  // Too short a run for its training loss to tell.
  const std::string brief = settings("train.init_from=base train.steps=4 train.lr=0.07 train.eval_every=0");
  ASSERT_TRUE(
      exits(train("lm", "brief", brief), 3, {"divergence at step 4: the run ends at a loss of ", " in validation"}));
  EXPECT_EQ(losses("brief").front(), losses("base").back());
  EXPECT_TRUE(exits(keel("replay brief/crashes/step-4"), 0));
  EXPECT_EQ(Json::parse(keel("eval brief --json --checkpoint last" + device()).out).at("loss"), losses("brief").back());

  // The first update spoils the weights, and the training loss then falls without making that up.
  const std::string spoilt = settings(
      "train.init_from=base train.steps=60 train.batch_size=4 train.lr=0.03 "
      "train.warmup_steps=0 train.eval_every=0 guards.divergence=warn");
  const ChildResult result = train("lm", "spoilt", spoilt);
  EXPECT_TRUE(exits(result, 0, {" in validation", "raise train.warmup_steps"}));
  EXPECT_THAT(result.err, Not(HasSubstr("overfitted")));

  // It overfits at once, or only after its best checkpoint.
  folder.write("few.txt",
               "Zq 17 + 4 = 21; zq 3 + 9 = 12; zq 8 + 8 = 16; zq 40 + 2 = 42; zq 5 + 6 = 11; zq 1 + 1 = 2;\n");
  folder.write("story.txt", "The fox hid a key by the mill. The old crow walked to the well.\n");
  folder.write("sums.txt", "Zq 2 + 7 = 9; zq 30 + 5 = 35; the old crow; zq 6 + 6 = 12;\n");
  const std::string few = settings("train.init_from=base data.path=few.txt train.steps=60 train.eval_every=5");
  EXPECT_TRUE(exits(train("lm", "story", few + settings("data.validation_path=story.txt")), 3, {"has overfitted"}));
  EXPECT_TRUE(exits(train("lm", "sums", few + settings("data.validation_path=sums.txt")), 0));
}

TEST_F(Divergence, AnEasyFirstBatchIsNoLevel) {
  std::string lines;
  for (int line = 0; line < 100; ++line) lines += "INFO ok\n";
  Random random({5});
  for (int letter = 0; letter < 7200; ++letter) lines += static_cast<char>('a' + random.below(26));
  folder.write("mixed.txt", lines);
  const std::string data = settings("data.path=mixed.txt data.sequence_length=16 train.steps=150");
  ASSERT_TRUE(exits(train("lm", "base", data + settings("train.batch_size=16 train.lr=1e-2")), 0));
  const std::string idle = data + settings("train.init_from=base train.batch_size=1 train.lr=1e-12 train.seed=1");
  const ChildResult result = train("lm", "run", idle);
  ASSERT_LT(losses("run").at(1), 0.5);
  ASSERT_GT(losses("run").at(2), 3);
  EXPECT_TRUE(exits(result, 0));
  EXPECT_THAT(events("run"), IsEmpty());
}

TEST_F(Divergence, ARateThatIsSetAfterARollbackStandsAsItIs) {
  const std::string healing = settings("train.steps=40 train.lr=2 guards.recovery=rollback train.final_lr_share=1");
  ASSERT_TRUE(exits(train("lm", "run", healing + "--stop-after 20"), 0, {"rolled back once"}));
  ASSERT_TRUE(exits(train("lm", "run", healing + "--resume --stop-after 21"), 0));
  EXPECT_LT(metrics("run").back().at("lr"), 0.02);
  for (const char* step : {"22", "23"}) {
    ASSERT_TRUE(exits(train("lm", "run", healing + settings("train.lr=6e-3") + "--resume --stop-after " + step), 0));
    EXPECT_FLOAT_EQ(metrics("run").back().at("lr"), 6e-3);
  }
}

TEST_F(Divergence, ResumingFromAStepNeedsItsCheckpoint) {
  const std::string flags = settings("train.checkpoint_every=2 train.keep_checkpoints=3");
  EXPECT_TRUE(exits(train("lm", "run", "--resume-from 2"), 2, {"no run to resume"}));
  ASSERT_TRUE(exits(train("lm", "run", flags), 0));
  const std::string last = checksums("run", 6);
  EXPECT_TRUE(exits(train("lm", "run", "--resume-from 3"), 2, {"no checkpoint of step 3; it has 2, 4, 6"}));
  EXPECT_TRUE(exits(train("lm", "run", "--resume-from best"), 2, {"expected healthy or a step"}));
  EXPECT_FALSE(has("run/set-aside"));
  ASSERT_TRUE(exits(train("lm", "run", flags + "--resume-from 2"), 0, {"resuming after step 2"}));
  EXPECT_EQ(checksums("run", 6), last);
  EXPECT_EQ(text("run/set-aside/1/step-6/SHA256SUMS"), last);
  EXPECT_TRUE(exits(train("lm", "run", flags + "--resume-from healthy"), 0, {"resuming after step 6"}));
}

TEST_F(Divergence, ASchedulesSurprisesAreAnnounced) {
  ASSERT_TRUE(exits(train("lm", "run", settings("train.steps=10")), 0));
  EXPECT_TRUE(exits(train("lm", "run", "--resume --stop-after 11" + settings("train.steps=40")), 0,
                    {"jumps from 0.0003 to 0.00264 at step 11", "train.decay_steps=10"}));
  EXPECT_TRUE(exits(train("lm", "short", settings("train.warmup_steps=60")), 0,
                    {"the learning rate ends at 0.0003 and never reaches train.lr, 0.003"}));
}

TEST_F(Divergence, TheBestCheckpointIsJudgedAfreshUnderAnotherLoss) {
  ASSERT_TRUE(exits(train("vae", "run"), 0));
  const std::string heavier = "--resume" + settings("train.steps=8 loss.formula=3");
  ASSERT_TRUE(exits(train("vae", "run", heavier + "--stop-after 6"), 0, {"judged afresh"}));
  ASSERT_TRUE(exits(train("vae", "run", heavier), 0));
  const Json state = json("run/checkpoints/step-8/state.json");
  EXPECT_EQ(state.at("best_step"), 8);
  EXPECT_GT(state.at("best_loss"), json("run/checkpoints/step-6/state.json").at("best_loss"));
}

}  // namespace
}  // namespace keel::testing
