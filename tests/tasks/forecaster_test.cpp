#include "models/forecasting/quantiles.hpp"
#include "support/jobs.hpp"
#include "tasks/forecaster/baselines.hpp"
#include "tasks/forecaster/blend.hpp"
#include "tasks/forecaster/sampler.hpp"
#include "tasks/forecaster/task.hpp"

namespace keel::tasks::forecast {
namespace {

using testing::close;

constexpr const char* kSmallToto = R"(task: forecaster
data: {synthetic_rows: 200}
model: {patch: 4, context: 32, width: 32, heads: 2, layers: 2, feed_forward: 32, components: 3}
train: {batch_size: 4, precision: fp32}
)";

constexpr const char* kSmallKronos = R"(task: forecaster
model: {family: kronos, context: 48, width: 32, heads: 2, layers: 2, feed_forward: 32, coarse_bits: 4, fine_bits: 5,
        tokenizer: {width: 32, heads: 2, feed_forward: 32, encoder_layers: 1, decoder_layers: 1}}
train: {precision: fp32}
)";

constexpr const char* kSmallChronos = R"(task: forecaster
data: {synthetic_rows: 200, horizon: 8}
model: {family: chronos, patch: 4, context: 40, reach: 8, width: 32, heads: 2, head_size: 16, layers: 2}
train: {batch_size: 4, precision: fp32}
)";

/// A model with random weights, and a table for it.
struct Subject {
  Subject(const char* yaml, const RuntimeOptions& options, const Strings& overrides = {})
      : job(commands::Settings(Config::parse(yaml, "test.yaml", overrides)), options),
        task(dynamic_cast<const ForecasterTask&>(*job.task)),
        table(series::synthetic_table({"open", "high", "low", "close"}, 90)) {}

  /// [10, origins, series, horizon]: the mean and the deciles.
  [[nodiscard]] at::Tensor forecasts(const std::vector<int64_t>& origins,
                                     const SampleOptions& sampling = {14, 6}) const {
    std::vector<Origin> places;
    places.reserve(origins.size());
    for (const int64_t row : origins) places.push_back({0, row});
    ops::Tensors parts;
    Sampler(task.model(), job.runtime, sampling)
        .forecast(Dataset(table, task.config()), {}, places, [&](const Forecasts& batch) {
          parts.push_back(at::cat({batch.mean.unsqueeze(0), batch.quantiles.slice(0, 0, kDeciles)}));
        });
    return at::cat(parts, 1);
  }

  commands::Job job;
  const ForecasterTask& task;
  series::Table table;
};

/// Runs `check` on a model as keel trains it, on one scaled as Toto is, on Kronos and on Chronos-2.
void for_each_model(const RuntimeOptions& options, const std::function<void(Subject&)>& check,
                    const Strings& more = {}) {
  for (const auto& [yaml, overrides] :
       std::vector<std::pair<const char*, Strings>>{{kSmallToto, {}},
                                                    {kSmallToto, {"model.scaling=toto", "model.scale_exponent=0.1"}},
                                                    {kSmallKronos, {}},
                                                    {kSmallChronos, {}}}) {
    SCOPED_TRACE(yaml + join(overrides, " "));
    Subject subject(yaml, options, overrides + more);
    check(subject);
  }
}

using Forecaster = testing::OnEachDevice;
KEEL_ON_EACH_DEVICE(Forecaster);

TEST_P(Forecaster, CachedEqualsUncached) {
  for_each_model({.device = GetParam()}, [](const Subject& subject) {
    const at::Tensor cached = subject.forecasts({21, 80, 90});
    EXPECT_TRUE(close(cached, subject.forecasts({21, 80, 90}, {.horizon = 14, .paths = 6, .no_cache = true}), 1e-5));
    EXPECT_GT((cached[1 + kHigh] - cached[1 + kLow]).abs().min().item<double>(), 0);
  });
}

TEST_P(Forecaster, ChangingFutureRowsChangesNoForecast) {
  for_each_model({.device = GetParam()}, [](Subject& subject) {
    const at::Tensor before = subject.forecasts({60, 70, 71});
    for (size_t i = 0; i < subject.table.values.size(); ++i) subject.table.values[i] *= i % 90 >= 70 ? -1000 : 1;
    const at::Tensor after = subject.forecasts({60, 70, 71});
    EXPECT_TRUE(after.slice(1, 0, 2).equal(before.slice(1, 0, 2)));
    EXPECT_FALSE(close(after.select(1, 2), before.select(1, 2), 0.1));
  });
}

TEST_P(Forecaster, AForecastDoesNotDependOnItsBatch) {
  for_each_model({.device = GetParam()}, [](const Subject& subject) {
    // These fill several batches, so the later ones run on the buffers and the graph of the first.
    const at::Tensor together = subject.forecasts(std::vector<int64_t>(512, 50), {.horizon = 9, .paths = 1});
    EXPECT_TRUE(close(together.select(1, -1), subject.forecasts({50}, {.horizon = 9, .paths = 1}).select(1, 0), 1e-5));
    EXPECT_TRUE(close(subject.forecasts({60, 70, 80}).narrow(1, 1, 1), subject.forecasts({70}), 1e-5));
  });
}

TEST_P(Forecaster, SixteenBitsGiveNearlyTheSamePath) {
  const SampleOptions one_path{.horizon = 14, .deterministic_path = true};
  const Strings bf16{"train.precision=bf16"};
  const at::Tensor exact = Subject(kSmallToto, {.device = GetParam()}).forecasts({90}, one_path);
  EXPECT_TRUE(close(Subject(kSmallToto, {.device = GetParam()}, bf16).forecasts({90}, one_path), exact, 1e-2));
  // A token may flip, so Kronos is compared with itself: on a GPU, its graph with its eager steps.
  const at::Tensor eager = Subject(kSmallKronos, {.device = GetParam(), .no_graphs = true}, bf16).forecasts({90});
  EXPECT_TRUE(close(Subject(kSmallKronos, {.device = GetParam()}, bf16).forecasts({90}), eager, 1e-6));
}

TEST(ForecasterOnGpu, ARolloutNeverWaitsForTheDevice) {
  if (gpu::count() == 0) GTEST_SKIP() << "needs a GPU";
  const auto check = [](const Subject& subject) {
    const Runtime& runtime = subject.job.runtime;
    const forecasting::Model& model = subject.task.model();
    const at::NoGradGuard no_gradients;
    const ops::Autocast autocast(runtime.autocast());
    forecasting::History history =
        Dataset(subject.table, subject.task.config()).history(std::array{Origin{0, 90}}, 32, 14);
    for (at::Tensor* field : {&history.values, &history.observed, &history.stamps, &history.future})
      *field = field->defined() ? field->cuda() : *field;
    const int64_t series = history.values.size(1);
    const at::Tensor uniform = at::rand({1, 6, model.draws(series, 14)}, runtime.device());
    const auto rollout = model.rollout({1, series, 32, 14, 6}, runtime);
    const at::Tensor first = (*rollout)(history, uniform);
    at::Tensor replayed;
    gpu::forbid_synchronisation(true);
    EXPECT_NO_THROW(replayed = (*rollout)(history, uniform));
    gpu::forbid_synchronisation(false);
    EXPECT_TRUE(close(replayed, first, 1e-6));
  };
  for_each_model({.device = "cuda"}, check, {"train.precision=bf16"});
}

TEST(ForecasterScaling, AnotherUnitOnlyRescalesTheForecastAndKeepsTheLoss) {
  Subject subject(kSmallToto, {.device = "cpu"});
  subject.table.values[85] = NAN;
  const at::Tensor plain = subject.forecasts({10, 90});
  const std::vector<double> values = subject.table.values;
  const testing::Trial trial(kSmallToto);
  nn::Batch batch = trial.step.host_batch(1);
  const at::Tensor windows = batch.at("values");
  const auto loss = [&] { return trial.job.task->forward(trial.prepared(batch), {}).loss; };
  const at::Tensor plain_loss = loss();
  for (const auto& [factor, offset] : {std::pair{1e-9, 0.0}, {1e12, 0.0}, {1.8, 1e6}}) {
    for (size_t i = 0; i < values.size(); ++i) subject.table.values[i] = values[i] * factor + offset;
    EXPECT_TRUE(close((subject.forecasts({10, 90}) - offset) / factor, plain, 1e-6)) << factor;
    batch["values"] = windows * factor + offset;
    EXPECT_TRUE(close(loss(), plain_loss, 1e-5)) << factor;
  }
}

TEST(ForecasterScaling, TheFillerOfAMissingValueChangesNothing) {
  const testing::Trial trial(kSmallToto);
  nn::Batch batch = trial.step.host_batch(1);
  batch["observed"] = batch.at("observed") & (at::arange(batch.at("values").size(2)) % 5 != 0);
  const at::Tensor values = batch.at("values");
  const auto with_filler = [&](double filler) {
    batch["values"] = at::where(batch.at("observed"), values, filler);
    const at::Tensor loss = trial.job.task->forward(trial.prepared(batch), {}).loss;
    const forecasting::Model& model = dynamic_cast<const ForecasterTask&>(*trial.job.task).model();
    const at::NoGradGuard no_gradients;
    const at::Tensor path = (*model.rollout({4, 3, 36, 8, 1, true}, trial.job.runtime))(
        {batch.at("values"), batch.at("observed")}, at::zeros({4, 1, model.draws(3, 8)}));
    return at::cat({loss.to(at::kDouble).view(1), path.flatten()});
  };
  for (const double filler : {-999.0, 1e30, static_cast<double>(NAN)})
    EXPECT_TRUE(with_filler(filler).equal(with_filler(0))) << filler;
}

TEST(ForecasterScaling, AConstantSeriesStaysAndAnEmptyOneHasNoForecast) {
  for (const char* model : {kSmallToto, kSmallChronos}) {
    Subject subject(model, {.device = "cpu"});
    std::fill_n(subject.table.values.begin(), 90, 0.1);
    std::fill_n(subject.table.values.begin() + 90, 90, NAN);
    const at::Tensor result = subject.forecasts({90}, {.horizon = 8, .paths = 6}).select(1, 0);
    EXPECT_TRUE(close(result.select(1, 0), at::full({10, 8}, 0.1, at::kDouble), 1e-15));
    EXPECT_TRUE(result.select(1, 1).isnan().all().item<bool>());
    EXPECT_TRUE(result.slice(1, 2).isfinite().all().item<bool>());
  }
}

TEST(ForecasterTraining, WindowsEndBeforeTheValidationRowsAndPatchesSeeOnlyThePast) {
  const testing::Trial trial(kSmallToto);
  const train::Task& task = *trial.job.task;
  EXPECT_EQ(task.train_batch(1, 1, 0, 300).at("end").max().item<int64_t>(), 140);
  nn::Batch batch = task.evaluation_batch(train::Split::val, 0, 4);
  batch["in_part"] = (at::arange(36) < 20).expand({4, 36});
  const at::Tensor before = task.forward(trial.prepared(batch), {}).loss;
  batch["values"].slice(2, 20).mul_(7);
  EXPECT_TRUE(task.forward(trial.prepared(batch), {}).loss.equal(before));
  batch["values"].select(2, 19).mul_(7);
  EXPECT_FALSE(close(task.forward(trial.prepared(batch), {}).loss, before, 1e-2));
}

TEST(StudentTMixture, SamplesFollowTheDensity) {
  at::manual_seed(1);
  const auto mixture = forecasting::StudentTMixture::of(at::tensor({-1.0, 3.0, -2.0, 1.0, 0.0, -1.0, 0.5, 0.0}));
  const at::Tensor grid = at::linspace(-200, 200, 40'001, at::kDouble);
  const at::Tensor below = mixture.log_density(grid).exp().cumsum(0) * 0.01;
  EXPECT_NEAR(below[-1].item<double>(), 1, 1e-4);
  const at::Tensor samples = mixture.sample(at::rand({200'000, 3}, at::kDouble));
  for (const int64_t index : {19'000, 19'700, 19'800, 20'000, 20'100, 20'200})
    EXPECT_NEAR((samples < grid[index] + 0.005).to(at::kDouble).mean().item<double>(), below[index].item<double>(),
                5e-3);
}

TEST(ForecasterCovariates, OnlyKnownOnesAreReadPastTheOrigin) {
  Subject subject(kSmallChronos, {.device = "cpu"});
  subject.table.series[2].role = series::Role::known;
  subject.table.series[3].role = series::Role::past;
  const at::Tensor before = subject.forecasts({70});
  EXPECT_EQ(before.size(2), 2);
  for (const int64_t series : {0, 1, 3}) subject.table.values_of(series)[70] = -1000;
  EXPECT_TRUE(subject.forecasts({70}).equal(before));
  subject.table.values_of(2)[70] = -1000;
  EXPECT_FALSE(close(subject.forecasts({70}), before, 1e-3));
}

TEST(ForecasterCovariates, TrainingGivesAwayNoTarget) {
  const testing::Trial trial(kSmallChronos);
  nn::Batch batch = trial.step.host_batch(1);
  const at::Tensor inputs = trial.prepared(batch).at("inputs");
  batch["values"].slice(2, -8).mul_(7);
  EXPECT_TRUE(trial.prepared(batch).at("inputs").equal(inputs));
}

TEST(Quantiles, AreInterpolatedAndGoOnBeyondTheLastLevel) {
  const at::Tensor found =
      at::matmul(at::tensor({-1.0, 0.0, 2.0}), forecasting::interpolation({0.1, 0.5, 0.9}, {0.1, 0.3, 0.9, 81.0 / 82}));
  EXPECT_TRUE(close(found, at::tensor({-1.0, -0.5, 2.0, 4.0}), 1e-12));
}

/// The first series is the target, and any other is known.
Dataset dataset_of(const at::Tensor& values) {
  series::Table table = series::synthetic_table(Strings(values.size(0), "y"), values.size(1));
  table.values.assign(values.const_data_ptr<double>(), values.const_data_ptr<double>() + values.numel());
  for (series::Series& one : std::span(table.series).subspan(1)) one.role = series::Role::known;
  return {table, {}};
}

/// [3, 5]: from row 350.
at::Tensor baselines_of(const at::Tensor& values) {
  const Dataset data = dataset_of(values);
  const Effects effects(data, {{0, 300}}, {3});
  return Baselines(data, effects, {{{300, 350}}}, {3}, 5)(data.groups[0], at::full({1}, 350, at::kLong)).view({3, 5});
}

TEST(ForecastBaselines, RepeatThePastAndRidgeFindsACycle) {
  const at::Tensor values = (at::arange(400, at::kDouble) * 0.7).sin().unsqueeze(0);
  const at::Tensor found = baselines_of(values);
  EXPECT_TRUE(found[0].equal(values[0][349].expand(5)));
  EXPECT_TRUE(found[1].equal(values.take(at::tensor({347L, 348L, 349L, 347L, 348L}))));
  EXPECT_TRUE(close(found[2], values[0].slice(0, 350, 355), 1e-3));
  EXPECT_TRUE(baselines_of(at::where(at::arange(400) < 350, values, 9)).equal(found));
}

TEST(ForecastBaselines, RidgeKnowsTheEffectOfAKnownCovariate) {
  at::manual_seed(1);
  const at::Tensor price = at::randn(400, at::kDouble);
  const at::Tensor sales = 10 - 3 * price;
  EXPECT_LT((baselines_of(at::stack({sales, price}))[2] - sales.slice(0, 350, 355)).abs().max().item<double>(), 0.2);
}

TEST(ForecastBlend, LeansOnTheBestMethodCoversFourInFiveAndKnowsOnlyEarlierRows) {
  at::manual_seed(1);
  const at::Tensor level = 10 * at::randn({2000, 2, 3}, at::kDouble);
  const at::Tensor truth = level + at::randn_like(level);
  const at::Tensor floors = at::full({1}, -INFINITY, at::kDouble);
  const auto off = [&] { return level + 5 * at::randn_like(level); };
  // The network is right about the first series, and the last value about the second. The intervals are far too narrow.
  const at::Tensor is_first = at::arange(2).view({2, 1}) == 0;
  const at::Tensor median = at::where(is_first, level, off());
  const Forecasts record{0, at::arange(2000), median, median + 0.05 * at::arange(-4, 5).view({9, 1, 1, 1}),
                         at::stack({at::where(is_first, off(), level), off(), off()})};
  const auto blended = [&](const at::Tensor& came) {
    Forecasts later{0, record.origins.slice(0, 1000), median.slice(0, 1000), record.quantiles.slice(1, 1000),
                    record.simple.slice(1, 1000)};
    Blend(record, came, floors, {1000}).apply(later, floors);
    return later.quantiles;
  };
  const at::Tensor found = blended(truth);
  const at::Tensor came = truth.slice(0, 1000);
  EXPECT_LT((found[kMedian] - level.slice(0, 1000)).abs().mean().item<double>(), 0.05);
  EXPECT_NEAR(((found[kLow] <= came) & (came <= found[kHigh])).to(at::kDouble).mean().item<double>(), 0.8, 0.03);
  const at::Tensor row = at::arange(2000).view({-1, 1, 1}) + at::arange(3);
  EXPECT_TRUE(close(blended(at::where(row < 1000, truth, 99)), found, 1e-12));
}

TEST(ForecastBlend, DoesNotGoByAModelThatHasLearnedTheRecord) {
  at::manual_seed(1);
  const at::Tensor floors = at::full({1}, -INFINITY, at::kDouble);
  const auto noise = [] { return at::randn({2000, 1, 1}, at::kDouble); };
  const auto forecasts = [&](int64_t first, const at::Tensor& median) {
    return Forecasts{0, at::arange(first, first + 2000), median, median + 0.05 * at::arange(-4, 5).view({9, 1, 1, 1}),
                     at::zeros({3, 2000, 1, 1}, at::kDouble)};
  };
  const at::Tensor learned = noise();
  const auto coverage = [&](bool trusts_model) {
    Forecasts later = forecasts(2000, noise());
    Blend(forecasts(0, learned), learned, floors, {2000}, trusts_model).apply(later, floors);
    const at::Tensor came = noise();
    return ((later.quantiles[kLow] <= came) & (came <= later.quantiles[kHigh])).to(at::kDouble).mean().item<double>();
  };
  EXPECT_LT(coverage(true), 0.1);
  EXPECT_NEAR(coverage(false), 0.8, 0.03);
}

TEST(ForecastBlend, StretchesEachSideByItselfWhereValuesPileUpAtZero) {
  at::manual_seed(1);
  const at::Tensor truth = (at::rand({2000, 1, 1}, at::kDouble) * 10 - 6).clamp_min(0);
  const at::Tensor floors = at::zeros({1}, at::kDouble);
  // The lower side is a tenth as wide as it should be, and the upper one is about right.
  const at::Tensor median = at::full_like(truth, 0.2);
  const at::Tensor steps = at::arange(-4, 5).view({9, 1, 1, 1});
  Forecasts record{0, at::arange(2000), median, median + steps * at::where(steps < 0, 0.005, 0.7),
                   median.expand({3, -1, -1, -1})};
  const Blend blend(record, truth, floors, {2000});
  record.origins = record.origins + 2000;
  blend.apply(record, floors);
  EXPECT_NEAR(record.quantiles[kLow][-1].item<double>(), 0, 0.01);
  EXPECT_NEAR(record.quantiles[kHigh][-1].item<double>(), 3, 0.2);
}

}  // namespace
}  // namespace keel::tasks::forecast
