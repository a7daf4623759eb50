#include "support/jobs.hpp"

namespace keel::testing {
namespace {

class LossScale : public OnEachDevice {};
KEEL_ON_EACH_DEVICE(LossScale);

TEST_P(LossScale, HalvesOnOverflowGrowsWhenCalmAndStopsAtItsFloor) {
  Trial model(kSmallLm,
              {"train.precision=fp16", "train.loss_scale.initial=8", "train.loss_scale.floor=2",
               "train.loss_scale.growth_steps=2"},
              {.device = GetParam()});
  model.step.loss_hook = [](const at::Tensor& loss, const nn::Batch& batch) {
    return loss + (loss - loss.detach()) * batch.at("steepness");
  };
  int64_t step = 0;
  const auto expect_step = [&](double steepness, double scale, const Strings& expected) {
    nn::Batch batch = model.step.host_batch(++step);
    batch["steepness"] = at::scalar_tensor(steepness);
    const nn::TensorMap before = model.snapshot();
    const train::StepResult result = model.run(step, batch);
    EXPECT_EQ(result.metrics.number("loss_scale"), scale) << step;
    EXPECT_EQ(guard_names(result), expected) << step;
    EXPECT_EQ(static_cast<bool>(same_bits(model.snapshot(), before)), !expected.empty()) << step;
  };
  expect_step(0, 8, {});
  expect_step(1e10, 8, {"fp16_overflow"});
  expect_step(0, 4, {});
  expect_step(0, 4, {});
  expect_step(1e10, 8, {"fp16_overflow"});
  expect_step(1e10, 4, {"fp16_overflow"});
  expect_step(1e10, 2, {"loss_scale_floor", "fp16_overflow"});
}

}  // namespace
}  // namespace keel::testing
