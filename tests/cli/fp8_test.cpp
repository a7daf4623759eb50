#include "support/program.hpp"

namespace keel::testing {
namespace {

using Fp8 = ProgramWith<std::string>;
KEEL_ON_BOTH_DEVICES(Fp8, "lm");

TEST_P(Fp8, LearnsAsBf16DoesAndResumesExactly) {
  for (const std::string optimizer : {"adamw", "muon"}) {
    const std::string steps =
        "--deterministic --set train.steps=30 --set train.warmup_steps=10 --set train.accumulation=2 --set "
        "train.optimizer=" +
        optimizer + " --set train.precision=";
    const std::string bf16 = "bf16-" + optimizer;
    const std::string whole = "whole-" + optimizer;
    ASSERT_TRUE(exits(train(GetParam(), bf16, steps + "bf16"), 0));
    ASSERT_TRUE(
        exits(train(GetParam(), whole, steps + "fp8"), 0, {on_gpu() ? "saves little time" : "only simulates fp8"}));
    EXPECT_NE(losses(whole).front(), losses(bf16).front());
    EXPECT_NEAR(losses(whole).back() / losses(bf16).back(), 1, 0.01);
    EXPECT_THAT(events(whole), IsEmpty());

    ASSERT_TRUE(exits(train(GetParam(), optimizer, steps + "fp8 --stop-after 7"), 0));
    ASSERT_TRUE(exits(train(GetParam(), optimizer, steps + "fp8 --resume"), 0));
    EXPECT_EQ(checksums(optimizer, 30), checksums(whole, 30));
  }
}

TEST_P(Fp8, ATensorThatOutgrowsItsScaleIsNamed) {
  const std::string flags =
      "--set train.precision=fp8 --set train.lr=1 --set train.warmup_steps=0 --set guards.fp8_saturation=stop";
  EXPECT_TRUE(
      exits(train(GetParam(), "run", flags), 3, {"fp8_saturation at step 2", "the input of decoder.blocks.0."}));
}

TEST_P(Fp8, SizesThatItCannotTakeAreRefused) {
  EXPECT_TRUE(exits(train(GetParam(), "run", "--set train.precision=fp8 --set data.sequence_length=7"), 2,
                    {"multiples of 16"}));
}

}  // namespace
}  // namespace keel::testing
