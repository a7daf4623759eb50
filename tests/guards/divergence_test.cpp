#include "guards/divergence.hpp"

#include <ATen/ATen.h>
#include <gmock/gmock.h>

#include "core/random.hpp"
#include "guards/growth.hpp"
#include "guards/spikes.hpp"

namespace keel::testing {
namespace {

/// The step at which the loss is found to have diverged, or 0.
int64_t diverges_at(int64_t steps, const std::function<double(double step)>& loss) {
  guards::LossTrend trend;
  for (int64_t step = 1; step <= steps; ++step) {
    trend.observe({loss(static_cast<double>(step))}, true);
    if (trend.has_diverged()) return step;
  }
  return 0;
}

TEST(LossTrend, FindsSuddenAndSlowRisesOfEitherSignAndLetsSpikesAndNoisePass) {
  using ::testing::AllOf, ::testing::Gt, ::testing::Lt;
  for (const double offset : {0.0, -3.0, -8.0}) {
    Random random({7});
    const auto healthy = [&](double step) { return offset + 1 + 5 * std::exp(-step / 50) + 0.2 * random.normal(); };
    EXPECT_EQ(diverges_at(100'000, healthy), 0) << offset;
    EXPECT_EQ(diverges_at(5000, [&](double step) { return healthy(step) + (std::fmod(step, 100) > 96 ? 1e6 : 0); }), 0);
    EXPECT_EQ(diverges_at(5000, [&](double step) { return healthy(step) + (step > 500 ? 1e6 : 0); }), 504);
    // Before the loss is back where it began, at step 5,500.
    EXPECT_THAT(diverges_at(9000, [&](double step) { return healthy(step) + std::max(step - 500, 0.0) / 1000; }),
                AllOf(Gt(1000), Lt(3500)));
  }
}

TEST(LossTrend, ARunThatEndsALittleWorseIsToldFromOneThatStaysLevel) {
  for (const double rise : {0.0, 0.3}) {
    Random random({7});
    guards::LossTrend trend;
    for (int step = 0; step < 300; ++step)
      trend.observe({.loss = 2 + rise * step / 300 + 0.03 * random.normal(), .untrained = 10}, true);
    EXPECT_FALSE(trend.has_diverged());
    EXPECT_EQ(trend.is_worse_than_at_first(), rise > 0);
  }
}

TEST(LossTrend, OneRowIsNoLevelWhetherOrNotTheScaleIsKnownButARiseIsStillFound) {
  for (const std::optional<double> untrained : {std::optional(10.8), std::optional<double>()}) {
    for (const double easy_share : {0.1, 0.5}) {
      Random random({7});
      guards::LossTrend trend;
      const auto observe = [&](double loss) {
        trend.observe({.loss = loss, .untrained = untrained, .steps_to_level = guards::steps_to_level(1)}, true);
      };
      observe(0.05);
      for (int step = 0; step < 2000; ++step) {
        observe(random.uniform() < easy_share ? 0.05 : 3.3 + 0.3 * random.normal());
        ASSERT_FALSE(trend.has_diverged() || trend.is_worse_than_at_first()) << step;
      }
      for (int step = 0; step < 50; ++step) observe(20);
      EXPECT_TRUE(trend.has_diverged());
    }
  }
}

TEST(GrowthHistory, NamesTheFirstKindAndLayerEvenLongAfterwards) {
  const auto layers = std::make_shared<const std::vector<std::string>>(std::vector<std::string>{"low", "high"});
  guards::GrowthHistory history;
  for (int64_t step = 1; step <= 5000; ++step) {
    history.add(step, {{{"weights", layers, {1, step == 4900 ? 9.0 : 1.0}},
                        {"gradients", layers, {step >= 4950 ? 10.0 : 1.0, 1}},
                        {"attention logits", layers, {1, step >= 4920 ? 4.0 : 1.0}}}});
  }
  EXPECT_THAT(history.account(4938),
              ::testing::EndsWith("first was the attention logits of high at step 4920 (now 4 times), then the loss at "
                                  "step 4940, then the gradients of low at step 4950 (now 10 times)"));
  history.forget_after(4899);
  EXPECT_EQ(history.account(4890), "");
}

TEST(LossSpike, IsJudgedByTheSpreadWhateverTheSign) {
  for (const double level : {0.5, 0.0, -5.0, -1000.0}) {
    Random random({3});
    nn::TensorMap state;
    const auto spikes = [&](double loss) {
      guards::Checks checks(at::kCPU, state);
      guards::check_spikes(checks, {}, at::scalar_tensor(loss), at::scalar_tensor(1));
      const at::Tensor no = at::scalar_tensor(false, at::kBool);
      checks.commit(no, no);
      return checks.any(guards::Action::warn).item<bool>();
    };
    for (int step = 0; step < 300; ++step) EXPECT_FALSE(spikes(level + 0.1 * random.normal()) && step > 20) << level;
    EXPECT_TRUE(spikes(level + 3)) << level;
  }
}

}  // namespace
}  // namespace keel::testing
