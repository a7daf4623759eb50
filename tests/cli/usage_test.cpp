#include "support/program.hpp"

namespace keel::testing {
namespace {

using Usage = Program;

TEST_F(Usage, VersionNamesLibTorch) {
  const ChildResult result = keel("--version");
  EXPECT_TRUE(exits(result, 0));
  EXPECT_THAT(result.out, ContainsRegex("^keel [0-9.]+, LibTorch [0-9.]+"));
}

TEST_F(Usage, BadArgumentsExit2AndLeaveNothingBehind) {
  const std::vector<std::pair<std::string, Strings>> cases = {
      {"", {"name a command"}},
      {"trian lm.yaml", {"trian", "keel --help"}},
      {"train", {"CONFIG", "keel train --help"}},
      {"train absent.yaml", {"absent.yaml"}},
      {"train lm.yaml --no-graph", {"--no-graph"}},
      {"train lm.yaml --device tpu", {"--device tpu", "cuda:N"}},
      {"train lm.yaml --device cuda:99", {"--device cuda:99"}},
      {"train lm.yaml --backend triton", {"--backend", "reference"}},
      {"train lm.yaml --device cpu --backend cuda", {"--backend cuda", "need a GPU"}},
      {"train lm.yaml --device cpu --memory-limit 8", {"--memory-limit 8", "8GiB"}},
      {"train lm.yaml --device cpu --inject nan-grad", {"FAULT@STEP"}},
      {"train lm.yaml --device cpu --inject nan-grads@2", {"the nearest is nan-grad"}},
      {"train lm.yaml --device cpu --inject nan-grad@99", {"nan-grad@99", "train.steps"}},
      {"train vae.yaml --device cpu --inject zero-gate@2", {"model.attention=nsa"}},
      {"train lm.yaml --resume --overwrite", {"--resume", "--overwrite"}},
      {"train lm.yaml --resume", {"no run to resume"}},
      {"eval absent", {"absent does not exist"}},
      {"eval .", {"is not a run"}},
      {"generate run --temperature nan", {"--temperature"}},
      {"generate run --top-p 0", {"--top-p"}},
      {"replay .", {"is not a crash bundle"}},
  };
  for (const auto& [arguments, phrases] : cases) {
    const ChildResult result = keel(arguments);
    EXPECT_TRUE(exits(result, 2, phrases)) << "keel " << arguments;
    EXPECT_EQ(result.out, "") << "keel " << arguments;
    EXPECT_FALSE(has("runs")) << "keel " << arguments;
  }
}

TEST_F(Usage, ABadConfigIsNamedWithFileAndLine) {
  const std::vector<std::pair<std::string, Strings>> cases = {
      {"  lr: 1e-4\n  lr: 1e-3\n", {"bad.yaml:4", "bad.yaml:3"}},
      {"  batchsize: 4\n", {"bad.yaml:3", "train.batchsize", "train.batch_size"}},
      {"  steps: many\n", {"bad.yaml:3", "train.steps", "many"}},
      {"  lr: -1\n", {"bad.yaml:3", "train.lr"}},
      {"  precision: fp4\n", {"bad.yaml:3", "bf16"}},
  };
  for (const auto& [keys, phrases] : cases) {
    folder.write("bad.yaml", "task: language_model\ntrain:\n" + keys);
    EXPECT_TRUE(exits(train("bad", "run"), 2, phrases));
  }
  EXPECT_FALSE(has("run"));
}

}  // namespace
}  // namespace keel::testing
