#include <arpa/inet.h>
#include <unistd.h>

#include "distributed/gradients.hpp"
#include "distributed/sockets.hpp"
#include "ops/autograd.hpp"
#include "support/files.hpp"
#include "support/tensors.hpp"

namespace keel::testing {
namespace {

std::optional<distributed::Launch> launch_with(const std::map<std::string, std::string>& variables) {
  return distributed::Launch::read(
      [&](const char* name) { return variables.contains(name) ? variables.at(name).c_str() : nullptr; });
}

TEST(Launch, ReadsSrunAndPrefersTheLauncherWithinIt) {
  std::map<std::string, std::string> variables = {{"SLURM_JOB_ID", "3007"}, {"SLURM_STEP_ID", "0"},
                                                  {"SLURM_PROCID", "5"},    {"SLURM_NTASKS", "8"},
                                                  {"SLURM_LOCALID", "1"},   {"SLURM_STEP_TASKS_PER_NODE", "4(x2)"},
                                                  {"PMI_RANK", "5"},        {"PMI_SIZE", "8"}};
  EXPECT_THAT(error_of([&] { launch_with(variables); }), HasSubstr("Set MASTER_ADDR"));
  variables["MASTER_ADDR"] = "node1";
  const auto summary = [&] {
    const distributed::Launch l = launch_with(variables).value();
    return concat(l.launcher, " ", l.rank, "/", l.size, " ", l.local_rank, " ", l.address, ":", l.port);
  };
  EXPECT_EQ(summary(), "srun 5/8 1 node1:29507");
  variables.insert({{"RANK", "11"}, {"WORLD_SIZE", "16"}, {"LOCAL_RANK", "3"}, {"MASTER_PORT", "4000"}});
  EXPECT_EQ(summary(), "torchrun 11/16 3 node1:4000");
  variables["RANK"] = "16";
  EXPECT_THAT(error_of(summary), HasSubstr("RANK is '16'"));
}

TEST(Launch, RanksOfOneMachineMeetOnLoopbackUnlessTheLauncherHasTheStore) {
  std::map<std::string, std::string> variables = {
      {"RANK", "0"}, {"WORLD_SIZE", "2"}, {"LOCAL_WORLD_SIZE", "2"}, {"MASTER_ADDR", "node1"}};
  EXPECT_EQ(launch_with(variables).value().address, "127.0.0.1");
  variables["TORCHELASTIC_USE_AGENT_STORE"] = "True";
  EXPECT_EQ(launch_with(variables).value().address, "node1");
}

TEST(Launch, TheStoreListensOnItsAddressAlone) {
  for (const auto& [given, bound] : {std::pair{"127.0.0.2", "127.0.0.2"}, {"localhost", "127.0.0.1"}}) {
    const int descriptor = distributed::listen_for_ranks({.address = given});
    sockaddr_in address{};
    socklen_t size = sizeof address;
    ASSERT_EQ(getsockname(descriptor, reinterpret_cast<sockaddr*>(&address), &size), 0);
    EXPECT_EQ(address.sin_addr.s_addr, inet_addr(bound));
    const distributed::Launch second{.address = given, .port = ntohs(address.sin_port)};
    EXPECT_THAT(error_of([&] { distributed::listen_for_ranks(second); }), HasSubstr("another MASTER_PORT"));
    EXPECT_THAT(distributed::own_address(second), ::testing::StartsWith("127."));
    ::close(descriptor);
  }
}

TEST(Launch, ABatchScriptAShellOrASingleTaskIsNoRank) {
  EXPECT_FALSE(launch_with({}));
  EXPECT_FALSE(launch_with({{"SLURM_PROCID", "0"}, {"SLURM_NTASKS", "8"}}));
  EXPECT_FALSE(launch_with({{"SLURM_PROCID", "0"}, {"SLURM_NTASKS", "8"}, {"SLURM_STEP_ID", "4294967290"}}));
  EXPECT_FALSE(launch_with({{"SLURM_PROCID", "0"}, {"SLURM_NTASKS", "1"}, {"SLURM_STEP_ID", "0"}}));
}

TEST(Launch, GivesEachRankOfAMachineItsOwnDevice) {
  EXPECT_EQ(distributed::device_of_rank("auto", 3, 4), "cuda:3");
  EXPECT_EQ(distributed::device_of_rank("cuda", 3, 1), "cuda");
  EXPECT_EQ(distributed::device_of_rank("cuda:0", 3, 4), "cuda:0");
  EXPECT_THAT(error_of([] { distributed::device_of_rank("auto", 4, 4); }), HasSubstr("4 GPUs and at least 5 ranks"));
}

TEST(Launch, AdvisesOnNcclByWhatTheRankSees) {
  const std::string hidden_peer = "Cuda failure 101 'invalid device ordinal'";
  EXPECT_THAT(distributed::nccl_advice({.launcher = "srun"}, 1, hidden_peer), HasSubstr("--gpus-per-node"));
  EXPECT_THAT(distributed::nccl_advice({.launcher = "srun"}, 4, hidden_peer), HasSubstr("NCCL_DEBUG"));
  EXPECT_THAT(distributed::nccl_advice({.launcher = "srun"}, 1, "Duplicate GPU detected"), HasSubstr("same GPU"));
}

TEST(Gradients, AreSentDuringTheLastBackwardPassAndHoldTheSum) {
  nn::Parameters parameters(at::kCPU, 1);
  for (int layer = 0; layer < 4; ++layer) parameters.add(concat(layer), {8, 8}, {0, 1}, nn::Kind::matrix);
  const ops::Tensors weights = parameters.trainable_under("");
  distributed::Gradients buckets(distributed::ProcessGroup::alone(), parameters.trainable(),
                                 {parameters.trainable(), 512});

  std::vector<size_t> sent_at_first_layer;
  const auto loss_of = [&](const at::Tensor& input, bool watched) {
    at::Tensor x = input.mm(weights[0]);
    if (watched) x.register_hook([&](const at::Tensor&) { sent_at_first_layer.push_back(buckets.sent()); });
    for (int layer = 1; layer < 4; ++layer) x = x.tanh().mm(weights[layer]);
    return x.square().sum();
  };
  const at::Tensor inputs = at::randn({6, 8});
  const at::Tensor one = at::ones({});
  const ops::Tensors expected = ops::gradients({loss_of(inputs, false)}, weights, {one});
  for (int step = 0; step < 2; ++step) {
    buckets.backward(loss_of(inputs.slice(0, 0, 2), true), one, true, false);
    buckets.backward(loss_of(inputs.slice(0, 2), true), one, false, true);
    const ops::Tensors summed = buckets.finish().gradients;
    for (int layer = 0; layer < 4; ++layer)
      EXPECT_LT((summed[layer] - expected[layer]).norm().item<double>(), 1e-5 * expected[layer].norm().item<double>());
  }
  EXPECT_THAT(sent_at_first_layer, ::testing::ElementsAre(0, 1, 0, 1));
}

}  // namespace
}  // namespace keel::testing
