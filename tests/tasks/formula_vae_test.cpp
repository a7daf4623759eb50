#include "chem/vocabulary.hpp"
#include "support/jobs.hpp"
#include "tasks/formula_vae/loss.hpp"
#include "tasks/formula_vae/task.hpp"
#include "train/evaluation.hpp"

namespace keel::testing {
namespace {

namespace vae = tasks::vae;

const models::VaeModel& vae_of(const Trial& trial) {
  return dynamic_cast<const vae::VaeTask&>(*trial.job.task).model();
}

const Strings kFormulaLossOnly{"loss.tc=0", "loss.magpie=0", "loss.stoichiometry=0", "loss.kl=0"};

class FormulaVae : public OnEachDevice {};
KEEL_ON_EACH_DEVICE(FormulaVae);

TEST(VaeBatch, LabelsAreTheInputsShiftedAndEndWithTheEndToken) {
  const models::VaeModelConfig model{.max_elements = 3, .max_digits = 3, .max_tokens = 7};
  const nn::Batch batch =
      vae::to_batch(chem::Rows{{.formula = *chem::parse_formula("H0.5He2").formula, .values = {9.5}}}, model);
  const auto digit = [](int64_t value) { return chem::kFirstDigit + value; };
  const int64_t h = chem::kFirstElement;
  EXPECT_TRUE(batch.at("inputs")[0].equal(
      at::tensor({chem::kBos, h, digit(0), chem::kDot, digit(5), h + 1, digit(2), chem::kPad})));
  EXPECT_TRUE(batch.at("labels")[0].equal(
      at::tensor({h, digit(0), chem::kDot, digit(5), h + 1, digit(2), chem::kEos, chem::kPad})));
  EXPECT_EQ(batch.at("lengths").item<int64_t>(), 7);
  EXPECT_TRUE(close(batch.at("fractions")[0], at::tensor({0.2, 0.8, 0.0}), 1e-7));
}

TEST(ScheduledSampling, ExactEqualsRerunningEveryPrefixInLossAndGradients) {
  for (const char* attention : {"window", "full", "nsa"}) {
    Trial trial(kSmallVae, kFormulaLossOnly + Strings{concat("model.attention=", attention)});
    for (int64_t step = 1; step <= 10; ++step) trial.run(step);
    const nn::Batch batch = trial.prepared(trial.step.host_batch(11));
    const nn::Pass pass = trial.job.runtime.pass(true);
    const models::VaeModel& model = vae_of(trial);

    const models::Posterior posterior = model.encode(batch, pass);
    const nn::Memory memory =
        model.decoder.project_memory(posterior.mean + (posterior.log_variance / 2).exp() * batch.at("noise"), pass);
    const at::Tensor& truth = batch.at("inputs");
    at::Tensor prefix = truth.slice(1, 0, 1);
    at::Tensor total = at::zeros({});
    for (int64_t t = 0; t < truth.size(1); ++t) {
      const at::Tensor logits =
          model.decoder.logits(prefix, batch.at("positions").slice(1, 0, t + 1), memory, pass).select(1, t);
      total = total + (at::cross_entropy_loss(logits, batch.at("labels").select(1, t), {}, at::Reduction::None) *
                       (batch.at("lengths") > t))
                          .sum();
      if (t + 1 == truth.size(1)) break;
      prefix = at::cat({prefix, at::where(batch.at(vae::kSamplingDraws).select(1, t + 1) < 0.5, truth.select(1, t + 1),
                                          logits.argmax(1))
                                    .unsqueeze(1)},
                       1);
    }
    ASSERT_GT(((prefix != truth) & batch.at("counted")).sum().item<int64_t>(), 10);

    const at::Tensor loss = trial.job.task->forward(batch, pass).loss;
    EXPECT_TRUE(close(loss, total / 8, 1e-6)) << attention;
    const ops::Tensors expected = trial.gradients(total / 8);
    const ops::Tensors actual = trial.gradients(loss);
    for (size_t i = 0; i < actual.size(); ++i) {
      EXPECT_TRUE(expected[i].defined() ? close(actual[i], expected[i], 1e-4)
                                        : close(actual[i], at::zeros_like(actual[i]), 0))
          << attention << " " << i;
    }
  }
}

TEST(ScheduledSampling, TwoPassPutsEachForcedPredictionAfterItsPosition) {
  const Trial trial(kSmallVae);
  const nn::Batch batch = trial.prepared(trial.step.host_batch(1));
  const models::FormulaDecoder& decoder = vae_of(trial).decoder;
  const nn::Memory memory = decoder.project_memory(batch.at("noise"), {});
  const at::Tensor replace = (at::arange(19) == 3).expand({8, -1});
  at::Tensor expected = batch.at("inputs").clone();
  expected.select(1, 3).copy_(
      decoder.logits(batch.at("inputs"), batch.at("positions"), memory, {}).select(1, 2).argmax(1));
  for (const auto mode : {vae::SamplingMode::two_pass, vae::SamplingMode::exact}) {
    EXPECT_TRUE(vae::mixed_inputs(decoder, mode, batch, replace, memory, {}).equal(expected));
  }
}

TEST(ScheduledSampling, TheCoinIsPerTokenAndSparesStartAndPadding) {
  const auto first_step = [](const Strings& overrides) {
    return Trial(kSmallVae, overrides + Strings{"train.batch_size=128"}).run(1).metrics;
  };
  EXPECT_NEAR(first_step({}).number("replaced_share"), 0.5, 0.05);
  EXPECT_NEAR(
      first_step({"scheduled_sampling.mode=two_pass", "scheduled_sampling.final_ratio=0.8"}).number("replaced_share"),
      0.2, 0.05);
  const run::Metrics all = first_step({"scheduled_sampling.final_ratio=0"});
  EXPECT_EQ(all.number("replaced_share"), 1);
  EXPECT_THAT(all.number("changed_share"), AllOf(::testing::Gt(0.9), ::testing::Le(1)));
  EXPECT_EQ(first_step({"scheduled_sampling.final_ratio=1"}).number("loss"),
            first_step({"scheduled_sampling.mode=off"}).number("loss"));
  const at::Tensor forced = Trial(kSmallVae).step.host_batch(1).at(vae::kSamplingDraws) < 0.5;
  EXPECT_TRUE((forced.any(1) & ~forced.all(1)).all().item<bool>());
}

TEST(ScheduledSampling, SchedulesRunFromTheInitialToTheFinalRatio) {
  const auto ratio = [](vae::Schedule schedule, int64_t step) {
    return vae::ScheduledSampling{
        .schedule = schedule, .initial_ratio = 0.9, .final_ratio = 0.1, .delay_steps = 10, .steps = 1000}
        .forcing_ratio(step);
  };
  for (const auto schedule : {vae::Schedule::linear, vae::Schedule::exponential, vae::Schedule::inverse_sigmoid}) {
    EXPECT_EQ(ratio(schedule, 10), 1);
    EXPECT_NEAR(ratio(schedule, 11), 0.9, 0.005);
    EXPECT_EQ(ratio(schedule, 5000), 0.1);
  }
  EXPECT_EQ(ratio(vae::Schedule::constant, 11), 0.1);
  EXPECT_NEAR(ratio(vae::Schedule::linear, 260), 0.7, 1e-12);
  EXPECT_NEAR(ratio(vae::Schedule::exponential, 260), 0.3253, 1e-4);
  EXPECT_NEAR(ratio(vae::Schedule::inverse_sigmoid, 260), 0.8439, 1e-4);
}

TEST(VaeLeaks, TcReachesNeitherTheLatentNorTheDecoder) {
  const Trial trial(kSmallVae, kFormulaLossOnly);
  nn::Batch batch = trial.prepared(trial.step.host_batch(1));
  const at::Tensor before = trial.job.task->forward(batch, {}).loss;
  batch["tc"] = batch["tc"] + 50;
  batch["has_tc"] = ~batch["has_tc"];
  EXPECT_TRUE(trial.job.task->forward(batch, {}).loss.equal(before));
}

TEST(VaeLeaks, HeldOutRowsReachNeitherStatisticsNorBatches) {
  const TempFolder folder;
  const auto trained = [&](const std::string& held_out) {
    const fs::path file =
        folder.write("t.csv", "formula,tc,split\nMg1B2,39,train\nNb3Sn1,18,train\nNb0.5Ti0.5,,train\n" + held_out);
    Trial trial(kSmallVae, {"data.path=" + file.string(), "data.random_share=0.5"});
    for (int64_t step = 1; step <= 3; ++step) EXPECT_EQ(trial.run(step).metrics.number("rows"), 8);
    EXPECT_EQ(vae_of(trial).tc_scaling.mean.item<double>(), 28.5);
    return trial.snapshot();
  };
  EXPECT_TRUE(same_bits(trained("Pb1,7,val\nHg1,4,test\n"), trained("H3.25S1,203,val\nLa1H10,250,test\nAl1,1,val\n")));
}

TEST(VaeLoss, RowsWithoutTcTrainTheOtherFourLosses) {
  const Trial trial(kSmallVae);
  nn::Batch batch = trial.step.host_batch(1);
  batch["has_tc"].zero_();
  const ops::Tensors gradients = trial.gradients(trial.job.task->forward(trial.prepared(batch), {}).loss);
  const std::vector<nn::Parameter> weights = trial.job.task->parameters().trainable();
  for (size_t i = 0; i < weights.size(); ++i) {
    EXPECT_TRUE(gradients[i].isfinite().all().item<bool>());
    EXPECT_EQ(gradients[i].any().item<bool>(), !weights[i].name.starts_with("heads.tc")) << weights[i].name;
  }
}

TEST(VaeLoss, IsTheWeightedSumOfTheLoggedLosses) {
  const run::Metrics m = Trial(kSmallVae, {"loss.formula=2", "loss.tc=3", "loss.magpie=5", "loss.stoichiometry=7",
                                           "loss.kl=0.4", "loss.kl_warmup_steps=4", "loss.free_bits=2"})
                             .run(1)
                             .metrics;
  EXPECT_NEAR(m.number("kl_weight"), 0.1, 1e-7);
  EXPECT_GT(m.number("kl_loss"), m.number("kl"));
  EXPECT_NEAR(m.number("loss"),
              2 * m.number("formula_loss") + 3 * m.number("tc_loss") + 5 * m.number("magpie_loss") +
                  7 * m.number("stoichiometry_loss") + 0.1 * m.number("kl_loss"),
              1e-3);
}

TEST(VaeLoss, ExtremeLogVariancesStayFiniteAndAreCounted) {
  const models::Posterior posterior =
      ops::bounded_posterior(at::zeros({3}), at::tensor({-100, 1, 100}).to(at::kHalf), 10, {}, ops::Backend::reference);
  EXPECT_TRUE(posterior.log_variance.exp().to(at::kHalf).isfinite().all().item<bool>());
  EXPECT_EQ(posterior.saturated.sum().item<int64_t>(), 2);
}

TEST_P(FormulaVae, FreeRunningAndForcedExactMatchAgree) {
  Trial trial(
      kSmallVae,
      {"train.batch_size=32", "train.steps=250", "train.lr=1e-2", "scheduled_sampling.mode=off", "model.max_tokens=10",
       "data.synthetic_rows=300", on_gpu() ? "train.precision=fp16" : "train.precision=fp32"},
      {.device = GetParam()});
  for (int64_t step = 1; step <= 250; ++step) trial.run(step);
  const run::Metrics metrics =
      train::evaluate(*trial.job.task, trial.job.runtime, trial.job.settings.guards, train::Split::val, 16);
  EXPECT_THAT(metrics.number("exact_match"), AllOf(::testing::Gt(0), ::testing::Lt(1)));
  EXPECT_EQ(metrics.number("exact_match"), metrics.number("exact_match_forced"));
  EXPECT_GE(metrics.number("tc_rmse"), metrics.number("tc_mae"));
  EXPECT_GT(metrics.number("active_units"), 0);
}

}  // namespace
}  // namespace keel::testing
