#include "train/health_monitor.hpp"

#include "support/jobs.hpp"

namespace keel::testing {
namespace {

class Health : public ::testing::Test {
 protected:
  /// Feeds losses until the guard objects.
  std::optional<guards::Event> run(const std::vector<double>& losses) {
    for (const double loss : losses) {
      train::StepResult result{.step = progress.step + 1, .applied = true};
      result.metrics.set("loss", loss).set("lr", 1e-3);
      monitor.note(result);
      progress.step = result.step;
      if (auto event = monitor.check_divergence(result)) return event;
    }
    return std::nullopt;
  }

  Trial trial{kSmallLm, {"train.batch_size=16", "guards.recovery=rollback", "guards.max_rollbacks=1"}};
  train::Training training{*trial.job.task, trial.job.runtime, trial.job.settings.train, trial.job.settings.guards};
  run::Progress progress;
  train::HealthMonitor monitor{training, progress};
};

TEST_F(Health, OneBadBatchPassesAndALastingRiseNamesTheLastHealthyStep) {
  EXPECT_FALSE(run({5, 5, 5, 50, 5, 5, 5, 5, 5, 5, 5, 5, 5, 5, 5, 5, 5, 5, 5, 5}));
  const std::optional<guards::Event> event = run(std::vector(10, 50.0));
  ASSERT_TRUE(event);
  EXPECT_EQ(progress.step, 24);
  EXPECT_THAT(event->message, HasSubstr("last healthy after step 19"));
}

TEST_F(Health, OnlyNumericalTroubleInAStepRollsBackAndOnlySoOften) {
  const auto rolls_back = [&](const char* guard, Stage stage) {
    Failure failure{.guard = guard, .step = 30, .stage = stage};
    return monitor.can_roll_back(failure);
  };
  for (const char* guard : {"divergence", "loss_spike", "non_finite_loss", "fp16_overflow", "gate_non_finite"})
    EXPECT_TRUE(rolls_back(guard, Stage::step)) << guard;
  for (const char* guard : {"token_bounds", "gate_constant", "out_of_memory", "a task's own"})
    EXPECT_FALSE(rolls_back(guard, Stage::step)) << guard;
  EXPECT_FALSE(rolls_back("divergence", Stage::evaluation));
  progress.rollbacks.push_back({.failed_step = 28, .to_step = 20});
  EXPECT_FALSE(rolls_back("divergence", Stage::step));
}

}  // namespace
}  // namespace keel::testing
