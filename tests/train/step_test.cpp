#include "support/jobs.hpp"
#include "train/evaluation.hpp"

namespace keel::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

class TrainingStep : public OnEachDevice {
 protected:
  /// On a GPU that means the kernels, and a graph from the second step on.
  static Trial trial(const char* yaml, const Strings& overrides = {}, RuntimeOptions options = {}) {
    options.device = GetParam();
    return Trial(yaml, Strings{on_gpu() ? "train.precision=bf16" : "train.precision=fp32"} + overrides, options);
  }
};
KEEL_ON_EACH_DEVICE(TrainingStep);

TEST_P(TrainingStep, BothTasksLearnInEveryPrecisionAndAttention) {
  for (const auto& [yaml, more] :
       {std::pair{kSmallVae, "scheduled_sampling.mode=two_pass"}, {kSmallLm, "train.activation_checkpointing=true"}}) {
    for (const auto& [precision, attention] : {std::pair{"fp32", "window"}, {"bf16", "nsa"}, {"fp16", "full"}}) {
      Trial model = trial(yaml, {more, concat("train.precision=", precision), concat("model.attention=", attention),
                                 "train.loss_scale.initial=256"});
      const double first = model.run(1).metrics.number("loss");
      for (int64_t step = 2; step < 20; ++step)
        ASSERT_THAT(guard_names(model.run(step)), IsEmpty()) << precision << " step " << step;
      EXPECT_LT(model.run(20).metrics.number("loss"), 0.9 * first) << precision;
    }
  }
}

TEST_P(TrainingStep, GraphsForAnyShareOfLearnedTokensGiveTheBitsOfEagerSteps) {
  RuntimeOptions options;
  options.deterministic = true;
  Trial graphed = trial(kSmallLm, {}, options);
  options.no_graphs = true;
  Trial eager = trial(kSmallLm, {}, options);
  std::set<int64_t> sizes;
  for (int64_t step = 1; step <= 12; ++step) {
    nn::Batch batch = graphed.step.host_batch(step);
    batch["learned"] = batch.at("labels") % 4 <= step % 4;
    const int64_t rows = graphed.job.task->counted_rows(batch);
    EXPECT_GE(rows, batch.at("learned").sum().item<int64_t>());
    sizes.insert(rows);
    EXPECT_EQ(graphed.run(step, batch).metrics.number("loss"), eager.run(step, batch).metrics.number("loss")) << step;
  }
  EXPECT_GE(sizes.size(), 3);
  EXPECT_TRUE(same_bits(graphed.snapshot(), eager.snapshot()));
}

TEST_P(TrainingStep, ARejectedStepChangesNoBitAndNeitherDoesAnyAfterIt) {
  for (const auto& [yaml, vocabulary, optimizer] :
       {std::tuple{kSmallVae, 133, "adamw"}, {kSmallLm, 256, "adamw"}, {kSmallLm, 256, "muon"}}) {
    Trial model = trial(yaml, {concat("train.optimizer=", optimizer)});
    for (int64_t step = 1; step <= 3; ++step) ASSERT_TRUE(model.run(step).applied);
    const nn::TensorMap before = model.snapshot();
    const nn::Batch batch = model.step.host_batch(4);
    batch.at("inputs")[1][5].fill_(vocabulary);
    const train::StepResult result = model.run(4, batch);
    ASSERT_THAT(guard_names(result), ElementsAre("token_bounds"));
    EXPECT_THAT(train::located_message(*model.job.task, batch, train::Split::train, result.events[0]),
                AllOf(HasSubstr(concat("id ", vocabulary)), HasSubstr("row 1, column 5"), HasSubstr("synthetic")));
    EXPECT_FALSE(model.run(5).applied);
    EXPECT_TRUE(same_bits(model.snapshot(), before));
    EXPECT_EQ(model.queue.graph_replays(), on_gpu() ? 4 : 0);
  }
}

TEST_P(TrainingStep, LabelsAndPositionsAreGuardedTooAndASkipDoesNotLatch) {
  Trial model = trial(kSmallVae, {"guards.token_bounds=skip"});
  int64_t step = 0;
  for (const auto& [field, id] : {std::pair{"labels", -1}, {"positions", 19}, {"elements", 119}}) {
    ASSERT_TRUE(model.run(++step).applied);
    const nn::TensorMap before = model.snapshot();
    const nn::Batch batch = model.step.host_batch(++step);
    batch.at(field)[2][3].fill_(id);
    EXPECT_THAT(model.run(step, batch).events.at(0).message, HasSubstr(concat("id ", id)));
    EXPECT_TRUE(same_bits(model.snapshot(), before));
  }
}

TEST_P(TrainingStep, OptionalRepairsEqualTheRepairedBatch) {
  for (const auto& [policy, repaired] : {std::pair{"clamp", 132}, {"unknown", 3}}) {
    const auto loss_with = [&, name = policy](int64_t id, const Strings& expected) {
      Trial model = trial(kSmallVae, {concat("guards.token_bounds=", name), "scheduled_sampling.mode=off"});
      const nn::Batch batch = model.step.host_batch(1);
      batch.at("inputs")[0][1].fill_(id);
      const train::StepResult result = model.run(1, batch);
      EXPECT_TRUE(result.applied);
      EXPECT_EQ(guard_names(result), expected);
      return result.metrics.number("loss");
    };
    EXPECT_EQ(loss_with(9999, {"token_bounds"}), loss_with(repaired, {}));
  }
}

TEST_P(TrainingStep, GraphsAndTheCastCacheChangeNoResult) {
  for (const auto& [yaml, more] :
       {std::pair{kSmallVae, "model.dropout=0.1"}, {kSmallLm, "data.separate_documents=true"}}) {
    const auto trained = [&, config = yaml, setting = more](const RuntimeOptions& options) {
      Trial model = trial(config, {setting, "train.precision=bf16"}, options);
      for (int64_t step = 1; step <= 5; ++step) EXPECT_TRUE(model.run(step).applied);
      EXPECT_EQ(model.queue.graph_replays(), on_gpu() && !options.no_graphs ? 4 : 0);
      return model.snapshot();
    };
    const nn::TensorMap usual = trained({});
    EXPECT_TRUE(same_bits(trained({.no_graphs = true}), usual));
    EXPECT_TRUE(same_bits(trained({.no_autocast_cache = true}), usual));
  }
}

TEST_P(TrainingStep, AccumulationGivesTheGradientOfTheWholeBatch) {
  for (const char* yaml : {kSmallVae, kSmallLm}) {
    // After one step, the first moments are the gradient times a constant.
    const auto moments = [&](int64_t rows) {
      Trial model = trial(yaml, {concat("train.batch_size=", rows), concat("train.accumulation=", 8 / rows),
                                 "train.precision=fp32", "train.clip=0"});
      const nn::Batch batch = model.step.host_batch(1);
      batch.at("lengths").copy_(at::tensor({0, 0, 1, 2, 19, 3, 18, 1}));
      EXPECT_TRUE(model.run(1, batch).applied);
      ops::Tensors all;
      for (const auto& [name, tensor] : model.step.state().training.read_all()) {
        if (name.starts_with("adamw.first")) all.push_back(tensor.flatten());
      }
      return at::cat(all);
    };
    const at::Tensor whole = moments(8);
    for (const int64_t rows : {4, 2, 1}) EXPECT_TRUE(close(moments(rows), whole, 1e-5)) << rows;
  }
}

TEST_P(TrainingStep, AccumulationInSixteenBitsGivesItToo) {
  for (const auto& [yaml, more] :
       {std::pair{kSmallVae, "scheduled_sampling.mode=off"}, {kSmallLm, "model.tie_embeddings=true"}}) {
    const auto moments = [&, config = yaml, setting = more](int64_t rows) {
      Trial model = trial(config, {concat("train.batch_size=", rows), concat("train.accumulation=", 8 / rows), setting,
                                   "train.precision=fp16", "train.loss_scale.initial=64", "train.clip=0"});
      EXPECT_TRUE(model.run(1).applied);
      return model.snapshot();
    };
    const nn::TensorMap whole = moments(8);
    for (const auto& [name, moment] : moments(2)) {
      if (name.starts_with("adamw.first")) {
        EXPECT_TRUE(close(moment, whole.at(name), 1e-2)) << name;
      }
    }
  }
}

TEST_P(TrainingStep, AWeightThatIsChangedBetweenStepsCountsInTheNext) {
  for (const char* optimizer : {"adamw", "muon"}) {
    Trial model = trial(kSmallLm, {concat("train.optimizer=", optimizer)});
    for (int64_t step = 1; step <= 20; ++step) ASSERT_THAT(guard_names(model.run(step)), IsEmpty());
    model.job.task->parameters().state_dict().at("head.weight").detach().zero_();
    EXPECT_NEAR(model.run(21).metrics.number("loss"), std::log(256), 1e-4);
  }
}

TEST(WeightCopiesOnGpu, AChangeThatRaisesNoVersionIsAStaleCast) {
  if (gpu::count() == 0) GTEST_SKIP() << "needs a GPU";
  Trial model(kSmallLm, {"train.precision=bf16"}, {.device = "cuda"});
  for (int64_t step = 1; step <= 3; ++step) ASSERT_TRUE(model.run(step).applied);
  for (const at::Tensor& weight : model.job.task->parameters().trainable_under("")) weight.variable_data().mul_(1.1);
  EXPECT_THAT(guard_names(model.run(4)), ElementsAre("stale_cast"));
}

TEST_P(TrainingStep, EvaluationMemoryIsFlatFrom10To1000Batches) {
  const auto peak = [&](int64_t batches) {
    const Trial model =
        trial(kSmallLm, {"data.sequence_length=4", "model.layers=1", "model.attention=window",
                         "data.validation_share=0.5", concat("data.validation_tokens=", 4 * batches + 1)});
    const c10::Device device = model.job.runtime.device();
    platform::reset_peak_memory(device);
    EXPECT_EQ(train::evaluate(*model.job.task, model.job.runtime, model.job.settings.guards, train::Split::val, 1)
                  .number("tokens"),
              4 * batches);
    return platform::memory(device).peak - platform::memory(device).allocated;
  };
  EXPECT_EQ(peak(10), peak(1000));
}

TEST(CheckedKernelsOnGpu, FindNoErrorInTrainingOrInARollout) {
  if (gpu::count() == 0) GTEST_SKIP() << "needs a GPU";
  for (const char* yaml : {kSmallVae, kSmallLm}) {
    Trial model(yaml, {"train.precision=bf16"}, {.device = "cuda", .check_kernels = true});
    ASSERT_EQ(model.job.runtime.backend(), ops::Backend::checked);
    for (int64_t step = 1; step <= 2; ++step) EXPECT_TRUE(model.run(step).applied);
  }
}

}  // namespace
}  // namespace keel::testing
