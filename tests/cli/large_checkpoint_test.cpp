#include <csignal>

#include "support/program.hpp"

namespace keel::testing {
namespace {

/// The state has 75 MiB, so it is written while training goes on.
class LargeCheckpoint : public ProgramWith<std::string> {
 protected:
  static std::string flags() {
    return "--deterministic --set model.vocabulary=102400 --set model.tie_embeddings=true --set model.width=64 "
           "--set model.head_size=32 --set data.sequence_length=8 --set train.batch_size=1 --set train.eval_every=0 "
           "--set train.steps=1000 --set train.checkpoint_every=2 --set train.keep_checkpoints=1 ";
  }

  [[nodiscard]] bool is_writing() const {
    return has("run/checkpoints") &&
           std::ranges::any_of(fs::directory_iterator(folder / "run/checkpoints"),
                               [](const auto& entry) { return entry.path().filename().string().starts_with('.'); });
  }
};
KEEL_ON_BOTH_DEVICES(LargeCheckpoint, "lm");

TEST_P(LargeCheckpoint, HoldsTheStateOfItsOwnStepAndSurvivesAKill) {
  ASSERT_TRUE(exits(train(GetParam(), "whole", flags() + "--set train.keep_checkpoints=9 --stop-after 6"), 0));
  ASSERT_TRUE(exits(train(GetParam(), "run", flags() + "--stop-after 2"), 0));
  ASSERT_GT(fs::file_size(folder / "run/checkpoints/step-2/model.safetensors"), (64 << 20) / 3);
  EXPECT_EQ(checksums("run", 2), checksums("whole", 2));

  Child child(command(training(GetParam(), "run", flags() + "--resume --stop-after 6")));
  ASSERT_TRUE(eventually([&] { return is_writing(); }));
  child.send(SIGKILL);
  child.wait();
  const ChildResult resumed = train(GetParam(), "run", flags() + "--resume --stop-after 6");
  ASSERT_TRUE(exits(resumed, 0, {"resuming after step"}));
  EXPECT_THAT(resumed.err, Not(HasSubstr("warning")));
  EXPECT_EQ(checksums("run", 6), checksums("whole", 6));
  EXPECT_EQ(files_in("run/checkpoints"), Strings{"step-6"});
}

TEST_P(LargeCheckpoint, TheBestIsPrunedOnlyOnceABetterOneIsWhole) {
  const std::string often = flags() + "--set train.checkpoint_every=1 --set train.eval_every=2 --set train.steps=50 ";
  ASSERT_TRUE(exits(train(GetParam(), "run", often + "--stop-after 2"), 0));
  // Step 3 is still being written when step 4 turns out to be the best.
  Child child(command(training(GetParam(), "run", often + "--resume --stop-after 4")));
  ASSERT_TRUE(
      eventually([&] { return has("run/checkpoints/step-3") && (is_writing() || has("run/checkpoints/step-4")); }));
  child.send(SIGKILL);
  child.wait();
  const int best = json("run/checkpoints/" + files_in("run/checkpoints").back() + "/state.json").at("best_step");
  EXPECT_TRUE(has(concat("run/checkpoints/step-", best)));
}

TEST_P(LargeCheckpoint, AFailedWriteEndsTheRunAndKeepsTheLast) {
  ASSERT_TRUE(exits(train(GetParam(), "run", flags() + "--stop-after 2"), 0));
  prefix = {"prlimit", "--fsize=10000000"};
  EXPECT_TRUE(exits(train(GetParam(), "run", flags() + "--resume"), 5, {"model.safetensors"}));
  EXPECT_FALSE(is_writing());
  EXPECT_EQ(files_in("run/checkpoints"), Strings{"step-2"});
}

}  // namespace
}  // namespace keel::testing
