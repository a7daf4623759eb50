#include <csignal>

#include "support/ranks.hpp"

namespace keel::testing {
namespace {

/// Three ranks have two micro-batches, one and one. Gates are read from the first alone, so there are none.
constexpr const char* kShardedRows =
    "--set train.batch_size=1 --set train.accumulation=4 --set model.layers=2 --set "
    "model.attention=window --set ranks.bucket_mib=0.01 ";

class Shards : public Ranks {
 protected:
  void expect_close_losses(const std::string& run, const std::string& reference, double tolerance) const {
    ASSERT_EQ(losses(run).size(), losses(reference).size());
    for (size_t i = 0; i < losses(run).size(); ++i)
      EXPECT_NEAR(losses(run)[i], losses(reference)[i], tolerance * losses(reference)[i]) << run << ", step " << i + 1;
  }
};

using ShardsOfAnOptimizer = Shards;
INSTANTIATE_TEST_SUITE_P(Cpu, ShardsOfAnOptimizer, ::testing::Values("adamw", "muon"), named_by_value);

TEST_P(ShardsOfAnOptimizer, ThreeRanksMatchOneProcessAndEachWritesItsOwn) {
  const std::string options = concat(kShardedRows, "--set train.optimizer=", GetParam());
  ASSERT_TRUE(exits(train("lm", "one", options), 0));
  ASSERT_TRUE(exits(launch(3, training("lm", "three", options)), 0, {"the ranks shard"}));
  expect_close_losses("three", "one", 1e-5);
  const auto bytes = [&](const std::string& file) { return fs::file_size(folder / file); };
  for (const int shard : {1, 2, 3}) {
    EXPECT_LT(bytes(concat("three/checkpoints/step-6/training-", shard, "-of-3.safetensors")),
              bytes("one/checkpoints/step-6/training.safetensors") * 6 / 10);
  }
  const auto loss = [&](const char* run) {
    return Json::parse(keel(concat("eval --json ", run)).out).at("loss").get<double>();
  };
  EXPECT_NEAR(loss("three"), loss("one"), 1e-4);
}

TEST_F(Shards, TurnedOffTheRanksWriteOneFileAndMatchToo) {
  ASSERT_TRUE(exits(train("lm", "one", kShardedRows), 0));
  ASSERT_TRUE(exits(launch(2, training("lm", "two", concat(kShardedRows, "--set ranks.shard=off --stop-after 3"))), 0));
  EXPECT_TRUE(has("two/checkpoints/step-3/training.safetensors"));
  ASSERT_TRUE(exits(launch(2, training("lm", "two", concat(kShardedRows, "--resume"))), 0));
  expect_same_metrics("two", "one");

  EXPECT_TRUE(exits(keel("export two --out exported"), 0));
  EXPECT_TRUE(exits(train("lm", "tuned", concat(kShardedRows, "--set train.init_from=two --set lora.rank=2")), 0));
  fs::remove_all(folder / "two");
  EXPECT_TRUE(exits(keel("eval tuned"), 0));
}

TEST_F(Shards, AWeightThatNoCheckpointMayHoldGoesIntoTheBundle) {
  ASSERT_TRUE(exits(launch(2, training("lm", "run", "--inject nan-weight@3")), 3));
  EXPECT_TRUE(has("run/crashes/step-3/checkpoint/model-2-of-2.safetensors"));
  EXPECT_TRUE(exits(keel("replay run/crashes/step-3"), 0));
}

using KilledInASave = Shards;
INSTANTIATE_TEST_SUITE_P(Cpu, KilledInASave, ::testing::Values("0", "1", "2"), named_by_value);

TEST_P(KilledInASave, LeavesOnlyWholeCheckpoints) {
  const std::string options =
      concat(kShardedRows, kEndless, "--set train.checkpoint_every=1 --set ranks.timeout_seconds=5 ");
  std::deque<Child> ranks = start(Strings(3, training("lm", "run", options)));
  Child& victim = ranks[std::stoi(GetParam())];
  const auto is_saving = [&] {
    const auto is_partial = [](const fs::path& path) { return path.filename().string().starts_with('.'); };
    return std::any_of(fs::directory_iterator(folder / "run/checkpoints"), {}, is_partial);
  };
  ASSERT_TRUE(eventually([&] { return has_logged(3) && is_saving(); }));
  victim.send(SIGKILL);
  for (Child& rank : ranks) EXPECT_NE(rank.wait(kPatienceSeconds).exit_code, 0);

  const size_t steps = metrics("run").size() + 2;
  const ChildResult resumed = launch(2, training("lm", "run", concat(options, "--resume --stop-after ", steps)));
  ASSERT_TRUE(exits(resumed, 0, {"resuming after"}));
  EXPECT_THAT(resumed.err, Not(HasSubstr("corrupt")));
  EXPECT_FALSE(is_saving());
  ASSERT_TRUE(exits(train("lm", "one", concat(options, "--stop-after ", steps)), 0));
  expect_close_losses("run", "one", 1e-5);
}

// No rank has the large matrices in fp32, so the embedding is read in 16 bits too.
class ShardsIn16Bits : public Shards {
 protected:
  static std::string of_the_case() {
    const size_t dash = GetParam().find('-');
    return concat(kShardedRows, "--set train.steps=10 --set train.precision=", GetParam().substr(0, dash),
                  " --set train.optimizer=", GetParam().substr(dash + 1), " ");
  }
};
INSTANTIATE_TEST_SUITE_P(Cpu, ShardsIn16Bits, ::testing::Values("bf16-muon", "fp8-adamw", "fp8-muon"), named_by_value);
INSTANTIATE_TEST_SUITE_P(Gpu, ShardsIn16Bits, ::testing::Values("bf16-muon", "fp8-adamw", "fp8-muon", "fp16-adamw"),
                         named_by_value);

TEST_P(ShardsIn16Bits, MatchOneProcessAndResumeOnMoreRanks) {
  const std::string options = of_the_case();
  const Strings graphs = on_gpu() ? Strings{"NCCL", "4 as a graph"} : Strings{};
  ASSERT_TRUE(exits(train("lm", "one", options), 0));
  ASSERT_TRUE(exits(launch(2, training("lm", "run", options + "--stop-after 5")), 0, graphs));
  ASSERT_TRUE(exits(launch(on_gpu() ? 4 : 3, training("lm", "run", options + "--resume")), 0, graphs));
  expect_close_losses("run", "one", 1e-3);
  EXPECT_NEAR(metrics("run").back().at("loss").get<double>(), metrics("one").back().at("loss").get<double>(), 5e-3);
}

TEST_P(ShardsIn16Bits, TurnedOffTwoRanksMatchOneProcessToo) {
  ASSERT_TRUE(exits(train("lm", "one", of_the_case()), 0));
  ASSERT_TRUE(exits(launch(2, training("lm", "run", of_the_case() + "--set ranks.shard=off")), 0));
  expect_close_losses("run", "one", 1e-3);
}

TEST_F(Shards, FourRanksOnAGpuHoldAtMostSevenBytesForEachParameter) {
  constexpr double kParameters = 1.72e9;
  folder.write("qwen.yaml", R"(task: language_model
data: {synthetic_documents: 50, sequence_length: 64}
model: {family: qwen3, attention: full, layers: 28, width: 2048, feed_forward: 6144, heads: 16, kv_heads: 8,
        head_size: 128, vocabulary: 151936, tie_embeddings: true}
train: {steps: 100, batch_size: 4, lr: 1e-5, log_every: 1}
)");
  std::deque<Child> ranks = start(Strings(4, training("qwen", "run")));
  ASSERT_TRUE(eventually([&] { return has_logged(2); })) << ranks[0].wait(1).err;
  const double bytes = json_lines(text("run/metrics.jsonl"))[1].at("peak_gib").get<double>() * 0x1p30 / kParameters;
  EXPECT_LT(bytes, 7);
  std::cout << bytes << " bytes for each parameter\n";
  for (Child& rank : ranks) rank.send(SIGKILL);
}

}  // namespace
}  // namespace keel::testing
