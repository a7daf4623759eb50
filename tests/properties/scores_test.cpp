#include "properties/scores.hpp"

#include "core/random.hpp"
#include "properties/improvement.hpp"
#include "support/tensors.hpp"

namespace keel::testing {
namespace {

TEST(Calibration, TakesTheConformalRank) {
  std::vector<double> measured;
  for (int i = 1; i <= 19; ++i) measured.push_back(i % 2 == 0 ? 100 + 2 * i : 100 - 2 * i);
  const auto fitted = [&](size_t rows) {
    return properties::Calibration::fit({rows, {100, 2}}, {measured.data(), measured.data() + rows});
  };
  EXPECT_FALSE(fitted(8));
  EXPECT_EQ(fitted(9).value().scale(), 9);
  EXPECT_EQ(fitted(18).value().scale(), 18);
  EXPECT_EQ(fitted(19).value().scale(), 18);
  const properties::Interval interval = fitted(9).value().interval({2, 2}, 0);
  EXPECT_EQ(std::pair(interval.low, interval.high), std::pair(0.0, 20.0));
}

TEST(Calibration, MakesAnOverconfidentModelCoverNineInTen) {
  Random random({1});
  std::vector<properties::Estimate> predictions;
  std::vector<double> measured;
  for (int i = 0; i < 20000; ++i) {
    const double uncertainty = 0.1 + random.uniform();
    predictions.push_back({100, uncertainty});
    measured.push_back(100 + 5 * uncertainty * random.normal());
  }
  const properties::Calibration calibration =
      properties::Calibration::fit(predictions, {measured.begin(), measured.begin() + 10000}).value();
  int covered = 0;
  for (int i = 10000; i < 20000; ++i) covered += calibration.interval(predictions[i], 0).holds(measured[i]) ? 1 : 0;
  EXPECT_NEAR(covered, 9000, 150);
  EXPECT_NEAR(calibration.scale(), 5 * 1.645, 0.25);
}

TEST(Calibration, CoversEachRangeOfTheMeasuredValueThoughEstimatesShrinkToTheMean) {
  Random random({1});
  std::vector<properties::Estimate> estimates;
  std::vector<double> measured;
  for (int i = 0; i < 40000; ++i) {
    const double above_zero = random.uniform() < 0.5 ? 0.98 : random.uniform();
    const double amount = std::exp(0.4 * random.normal());
    estimates.push_back({above_zero > 0.5 ? amount : 0, 0.3 * amount, amount, above_zero});
    measured.push_back(random.uniform() < above_zero ? amount * std::exp(0.3 * random.normal()) : 0);
  }
  const auto calibration =
      properties::Calibration::fit(estimates, {measured.begin(), measured.begin() + 20000}).value();
  for (const properties::Interval range : {properties::Interval{0, 0}, {1e-9, 0.7}, {0.7, 1.3}, {1.3, 2}, {2, 99}}) {
    double rows = 0;
    double covered = 0;
    for (int i = 20000; i < 40000; ++i) {
      rows += range.holds(measured[i]) ? 1 : 0;
      covered += range.holds(measured[i]) && calibration.interval(estimates[i], 0).holds(measured[i]) ? 1 : 0;
    }
    EXPECT_NEAR(covered / rows, 0.9, 0.05) << range.low;
  }
}

TEST(Scores, RocAucCountsPairsAndHalvesTies) {
  EXPECT_DOUBLE_EQ(properties::roc_auc({0.1, 0.4, 0.35, 0.8}, {0, 0, 1, 1}), 0.75);
  EXPECT_DOUBLE_EQ(properties::roc_auc({0.5, 0.5, 0.9}, {0, 1, 1}), 0.75);
  EXPECT_TRUE(std::isnan(properties::roc_auc({0.1, 0.2}, {1, 1})));
}

TEST(Scores, BalancedAccuracyWeighsBothClassesAlike) {
  EXPECT_DOUBLE_EQ(properties::balanced_accuracy({0.9, 0.8, 0.7, 0.6}, {1, 1, 1, 0}, 0.5), 0.5);
  EXPECT_DOUBLE_EQ(properties::balanced_accuracy({0.9, 0.8, 0.7, 0.6}, {1, 1, 1, 0}, 0.65), 1);
  EXPECT_DOUBLE_EQ(properties::balanced_accuracy({0.9, 0.8, 0.3, 0.4}, {1, 1, 1, 0}, 0.5), (2.0 / 3 + 1) / 2);
  EXPECT_TRUE(std::isnan(properties::balanced_accuracy({0.1, 0.9}, {1, 1}, 0.5)));
}

TEST(Scores, ExpectedExcessIsThatOfSamples) {
  Random random({1});
  for (const auto& [mean, deviation] : {std::pair{0.0, 1.0}, {-1.0, 2.0}, {3.0, 0.5}, {1.0, 0.0}}) {
    double sum = 0;
    for (int i = 0; i < 100'000; ++i) sum += std::max(mean + deviation * random.normal(), 0.0);
    EXPECT_NEAR(std::exp(properties::log_expected_excess(mean, deviation)), sum / 100'000, 0.01);
  }
  EXPECT_NEAR(properties::log_expected_excess(-29.99999, 1), properties::log_expected_excess(-30.00001, 1), 1e-3);
  EXPECT_GT(properties::log_expected_excess(-100, 1), properties::log_expected_excess(-101, 1));
}

}  // namespace
}  // namespace keel::testing
