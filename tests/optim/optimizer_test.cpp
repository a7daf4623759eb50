#include "optim/optimizer.hpp"

#include "optim/schedule.hpp"
#include "support/jobs.hpp"

namespace keel::testing {
namespace {

class Optimizers : public OnEachDevice {};
KEEL_ON_EACH_DEVICE(Optimizers);

TEST_P(Optimizers, MuonRejectsAGradientOfNanWithoutChangingEvenTheSignOfAZero) {
  const c10::Device device = platform::open_device(GetParam());
  nn::Parameters parameters(device, 1);
  const at::Tensor matrix = parameters.add("m", {8, 16}, {0, 1}, nn::Kind::matrix).detach();
  optim::Optimizer optimizer(parameters.trainable(), {.algorithm = optim::Algorithm::muon}, device);
  const at::Tensor one = at::ones({}, matrix.options());
  optimizer.step({at::randn_like(matrix)}, one, one, one, one < 0);
  matrix[0].fill_(-0.0);
  matrix[1].fill_(0.0);
  const auto snapshot = [&] {
    return nn::TensorMap{{"m", matrix.clone()}, {"momentum", optimizer.state_dict().at("muon.momentum.m").clone()}};
  };
  const nn::TensorMap before = snapshot();
  optimizer.step({matrix * NAN}, one, one * NAN, one, one > 0);
  EXPECT_TRUE(same_bits(snapshot(), before));
}

TEST_P(Optimizers, TheOptimizerIsClippedAdamW) {
  const c10::Device device = platform::open_device(GetParam());
  nn::Parameters parameters(device, 1);
  const ops::Tensors values{parameters.add("m", {5}, {0, 1}, nn::Kind::matrix),
                            parameters.add("v", {5}, {0, 1}, nn::Kind::bias)};
  optim::Optimizer optimizer(parameters.trainable(), {.weight_decay = 0.5, .clip = 2}, device);
  const auto scalar = [&](double value) { return at::full({}, value, at::dtype(at::kFloat).device(device)); };
  at::Tensor expected = at::stack(values).detach();
  at::Tensor first = at::zeros_like(expected);
  at::Tensor second = at::zeros_like(expected);
  for (int step = 1; step <= 4; ++step) {
    const at::Tensor gradient = at::randn_like(expected) * (step % 2 == 0 ? 5 : 0.1);
    optimizer.step((gradient * NAN).unbind(), scalar(1), scalar(NAN), scalar(0.1), scalar(1) > 0);
    optimizer.step((gradient * 8).unbind(), scalar(8), gradient.norm(), scalar(0.1), scalar(0) > 0);
    const at::Tensor clipped = gradient * (2 / gradient.norm()).clamp_max(1);
    first = 0.9 * first + 0.1 * clipped;
    second = 0.95 * second + 0.05 * clipped.square();
    expected[0].mul_(1 - 0.1 * 0.5);
    expected -= 0.1 * first / (1 - std::pow(0.9, step)) / ((second / (1 - std::pow(0.95, step))).sqrt() + 1e-8);
    EXPECT_TRUE(close(at::stack(values), expected, 1e-5));
  }
}

TEST(Schedule, WsdWarmsUpStaysAndThenFallsInAStraightLine) {
  const optim::Schedule schedule{2, 10, 100, 0.1, optim::Schedule::Shape::wsd, 0.4};
  for (const auto& [step, rate] : {std::pair{5, 1.0}, {10, 2}, {60, 2}, {70, 1.55}, {100, 0.2}, {120, 0.2}})
    EXPECT_DOUBLE_EQ(schedule.at(step), rate) << step;
}

TEST(LearningRate, WarmsUpThenFollowsACosineToTheLastStep) {
  Config config = Config::parse("train: {steps: 110, lr: 2, warmup_steps: 10, final_lr_share: 0.1}", "test");
  const optim::Schedule schedule = train::TrainConfig::read(config).schedule;
  EXPECT_DOUBLE_EQ(schedule.at(1), 0.2);
  EXPECT_DOUBLE_EQ(schedule.at(10), 2);
  EXPECT_DOUBLE_EQ(schedule.at(60), 1.1);
  EXPECT_DOUBLE_EQ(schedule.at(110), 0.2);
}

}  // namespace
}  // namespace keel::testing
