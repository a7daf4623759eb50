#include "chem/descriptors.hpp"
#include "models/property/forest.hpp"
#include "properties/improvement.hpp"
#include "properties/scores.hpp"
#include "support/jobs.hpp"

namespace keel::testing {
namespace {

TEST(Calibration, TakesTheConformalRank) {
  std::vector<double> measured;
  for (int i = 1; i <= 19; ++i) measured.push_back(i % 2 == 0 ? 100 + 2 * i : 100 - 2 * i);
  const auto fitted = [&](size_t rows) {
    return properties::Calibration::fit({rows, {100, 2}}, {measured.data(), measured.data() + rows});
  };
  EXPECT_FALSE(fitted(8));
  EXPECT_EQ(fitted(9).value().scale, 9);
  EXPECT_EQ(fitted(18).value().scale, 18);
  EXPECT_EQ(fitted(19).value().scale, 18);
  const properties::Interval interval = properties::Calibration{3}.interval({2, 2}, 0);
  EXPECT_EQ(std::pair(interval.low, interval.high), std::pair(0.0, 8.0));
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
  EXPECT_NEAR(calibration.scale, 5 * 1.645, 0.25);
}

TEST(Scores, RocAucCountsPairsAndHalvesTies) {
  EXPECT_DOUBLE_EQ(properties::roc_auc({0.1, 0.4, 0.35, 0.8}, {0, 0, 1, 1}), 0.75);
  EXPECT_DOUBLE_EQ(properties::roc_auc({0.5, 0.5, 0.9}, {0, 1, 1}), 0.75);
  EXPECT_TRUE(std::isnan(properties::roc_auc({0.1, 0.2}, {1, 1})));
}

TEST(Scores, BalancedAccuracyWeighsBothClassesAlike) {
  EXPECT_DOUBLE_EQ(properties::balanced_accuracy({0.9, 0.8, 0.7, 0.6}, {1, 1, 1, 0}), 0.5);
  EXPECT_DOUBLE_EQ(properties::balanced_accuracy({0.9, 0.8, 0.3, 0.4}, {1, 1, 1, 0}), (2.0 / 3 + 1) / 2);
  EXPECT_TRUE(std::isnan(properties::balanced_accuracy({0.1, 0.9}, {1, 1})));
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

TEST(Forest, EveryTreeReturnsItsTrainingRowsAndTheirMeanInterpolates) {
  nn::Parameters parameters(at::kCPU, 1);
  const models::Forest forest(parameters, "forest", 100);
  const at::Tensor x = at::linspace(0, 1, 11).unsqueeze(1);
  // Neighbouring floats, too: a threshold between them must keep them apart.
  const at::Tensor features = at::cat({at::ones_like(x), 4096 + at::arange(11).unsqueeze(1) / 2048.0, x}, 1);
  forest.fit(features, x.squeeze(1).square(), 1);
  EXPECT_TRUE(close(forest(features), x.square().expand({-1, 100}), 1e-6));
  EXPECT_NEAR(forest((features.slice(0, 8, 9) + features.slice(0, 9, 10)) / 2).mean().item<double>(), 0.72, 0.06);

  nn::Parameters other(at::kCPU, 2);
  const models::Forest loaded(other, "forest", 100);
  nn::load_state_dict(other.state_dict(), parameters.state_dict(), "the first");
  EXPECT_TRUE(loaded(features).equal(forest(features)));
  other.state_dict().at("forest.nodes")[0][2].fill_(1e6);
  EXPECT_THAT(error_of([&] { std::ignore = loaded(features); }), HasSubstr("damaged"));
}

TEST(PropertyLoss, IgnoresWhatStandsInAGap) {
  const Trial trial("task: property_model\ndata: {synthetic_rows: 200}\nmodel: {trees: 0, width: 16}");
  const auto loss = [&](double filler) {
    nn::Batch batch = trial.step.host_batch(1);
    EXPECT_TRUE(batch.at("has_value").all().item<bool>());
    batch.at("has_value")[0].fill_(false);
    batch.at("values")[0].fill_(filler);
    const at::Tensor value = trial.job.task->forward(trial.prepared(batch), trial.job.runtime.pass(false)).loss;
    return at::cat({value.view({1}), trial.gradients(value).at(0).flatten()});
  };
  EXPECT_TRUE(loss(0).equal(loss(NAN)));
}

}  // namespace
}  // namespace keel::testing
