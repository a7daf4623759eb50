#include "support/program.hpp"

namespace keel::testing {
namespace {

using Policies = ProgramWith<std::string>;
INSTANTIATE_TEST_SUITE_P(Cpu, Policies, ::testing::Values("vae", "lm"), named_by_value);
INSTANTIATE_TEST_SUITE_P(Gpu, Policies, ::testing::Values("lm"), named_by_value);

TEST_P(Policies, SplittingABatchThatDoesNotFitKeepsTheLoss) {
  const std::string common = GetParam() == "vae" ? "--set model.dropout=0" : "";
  ASSERT_TRUE(exits(train(GetParam(), "whole", common), 0));
  ASSERT_TRUE(
      exits(train(GetParam(), "split", common + " --memory-limit 1GiB --inject oom@3 --set guards.out_of_memory=split"),
            0, {"out_of_memory at step 3", "train.accumulation=2 fits"}));
  EXPECT_THAT(losses("split"), ::testing::Pointwise(::testing::DoubleNear(on_gpu() ? 2e-2 : 1e-3), losses("whole")));
}

TEST_P(Policies, ALastingNanInFp16StopsAtTheFloorOfTheLossScaleAndChangesNoWeight) {
  const std::string fp16 =
      "--deterministic --set train.precision=fp16 --set train.loss_scale.initial=8 --set train.steps=50 ";
  ASSERT_TRUE(
      exits(train(GetParam(), "run", fp16 + "--inject nan-grad@3+"), 3, {"loss_scale_floor at step 6", "floor of 1"}));
  std::vector<double> scales;
  for (const Json& line : metrics("run")) scales.push_back(line.at("loss_scale"));
  EXPECT_THAT(scales, ElementsAre(8, 8, 8, 4, 2));

  ASSERT_TRUE(exits(train(GetParam(), "healthy", fp16 + "--stop-after 2"), 0));
  EXPECT_THAT(lines_of(checksums("run", 5)).at(0),
              AllOf(HasSubstr("model.safetensors"), lines_of(checksums("healthy", 2)).at(0)));
  EXPECT_TRUE(exits(keel("replay run/crashes/step-6"), 0));
}

using Policy = Program;

TEST_F(Policy, ZeroGatesStopBeforeStep1OrAreDrawnAfresh) {
  EXPECT_TRUE(exits(train("lm", "stopped", "--inject zero-gate@1"), 3,
                    {"gate_constant at step 1", "gate.0.weight is all zero"}));
  EXPECT_THAT(metrics("stopped"), IsEmpty());
  EXPECT_TRUE(exits(keel("replay stopped/crashes/step-1"), 0));

  ASSERT_TRUE(
      exits(train("lm", "mended", "--inject zero-gate@1 --set guards.gate_constant=reinit"), 0, {"re-initialised"}));
  ASSERT_TRUE(exits(train("lm", "healthy"), 0));
  EXPECT_EQ(losses("mended"), losses("healthy"));
}

TEST_F(Policy, ARunOfSkippedStepsStopsAndReplays) {
  EXPECT_TRUE(exits(
      train("lm", "run", "--inject nan-grad@2+ --set guards.non_finite_gradient=skip --set guards.max_skipped_steps=3"),
      3, {"skipped_steps at step 4", "also non_finite_gradient"}));
  EXPECT_TRUE(exits(keel("replay run/crashes/step-4"), 0));
}

TEST_F(Policy, AHugeKlWeightCollapsesThePosteriorAndTheUsualOneDoesNot) {
  const std::string common =
      "--set train.steps=150 --set train.lr=1e-2 --set train.log_every=50 --set scheduled_sampling.mode=off "
      "--set loss.kl_warmup_steps=0 ";
  ASSERT_TRUE(exits(train("vae", "healthy", common), 0));
  EXPECT_THAT(events("healthy"), IsEmpty());
  ASSERT_TRUE(exits(
      train("vae", "run", common + "--set loss.kl=1000 --set loss.free_bits=0 --set guards.posterior_collapse=stop"), 3,
      {"posterior_collapse at step 150", "active units"}));
  EXPECT_TRUE(exits(keel("replay run/crashes/step-150"), 0));
}

}  // namespace
}  // namespace keel::testing
