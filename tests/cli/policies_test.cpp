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

TEST_F(Policy, ARunOfSkippedNanLossesIsTracedToItsModule) {
  EXPECT_TRUE(exits(
      train("lm", "run", "--inject nan-weight@2 --set guards.non_finite_loss=skip --set guards.max_skipped_steps=3"), 3,
      {"skipped_steps at step 4", "the first module with a non-finite output is decoder.blocks.0."}));
}

TEST_F(Policy, AValidationThatDoesNotFitIsNamedOrSplit) {
  folder.write("long.txt", std::string(8000, 'a'));
  const std::string large = "--set data.validation_path=long.txt --set train.eval_batch_size=100 ";
  const std::string capped = large + "--memory-limit 8MiB ";
  ASSERT_TRUE(exits(train("lm", "whole", large), 0));
  EXPECT_TRUE(
      exits(train("lm", "run", capped), 4, {"out_of_memory at step 6", "train.eval_batch_size", "weights are kept"}));
  ASSERT_TRUE(
      exits(train("lm", "run", capped + "--resume --set guards.out_of_memory=split"), 0, {"Trying half as many"}));
  EXPECT_THAT(losses("run"), ::testing::Pointwise(::testing::DoubleNear(1e-4), losses("whole")));
}

TEST_F(Policy, TooManyDocumentsInASequenceWarnOrStop) {
  std::string lines;
  for (int i = 0; i < 200; ++i) lines += "{\"text\": \"Short.\"}\n";
  folder.write("short.jsonl", lines);
  const std::string packed =
      "--set data.path=short.jsonl --set data.separate_documents=true --set data.max_documents=4 ";
  EXPECT_TRUE(exits(train("lm", "lenient", packed), 0, {"warning: document_limit at step 1"}));
  EXPECT_TRUE(exits(train("lm", "run", packed + "--set guards.document_limit=stop"), 3, {"document_limit at step 1"}));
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
