#include <ATen/autocast_mode.h>

#include "errors/diagnose.hpp"
#include "errors/error_catalog.hpp"
#include "guards/collapse.hpp"
#include "guards/gates.hpp"
#include "guards/memory_growth.hpp"
#include "support/jobs.hpp"

namespace keel::testing {
namespace {

class Guards : public OnEachDevice {
 protected:
  static Trial trial(const char* precision, const Strings& overrides = {}) {
    return Trial(kSmallLm, overrides + Strings{concat("train.precision=", precision)}, {.device = GetParam()});
  }
  static at::Tensor weight(const Trial& of, const std::string& name) {
    return of.job.task->parameters().state_dict().at(name).detach();
  }
};
KEEL_ON_EACH_DEVICE(Guards);

TEST_P(Guards, AnOverflowingLayerIsNamedInFp16AndPassesInBf16) {
  for (const std::string precision : {"fp16", "bf16"}) {
    Trial model = trial(precision.c_str(), {"guards.loss_spike=off", "guards.gradient_spike=off"});
    for (int64_t step = 1; step <= 2; ++step) ASSERT_TRUE(model.run(step).applied);
    weight(model, "decoder.blocks.1.feed_forward.up.weight").sign_().mul_(3e4);
    const nn::TensorMap before = model.snapshot();
    EXPECT_EQ(guard_names(model.run(3)), precision == "fp16" ? Strings{"non_finite_loss"} : Strings{});
    if (precision == "bf16") continue;
    EXPECT_TRUE(same_bits(model.snapshot(), before));
    EXPECT_THAT(model.step.trace_non_finite(3, model.step.host_batch(3)),
                AllOf(HasSubstr("is decoder.blocks.1.feed_forward.up ("), HasSubstr("65,504")));
  }
}

TEST_P(Guards, ARunOfSkippedStepsStops) {
  Trial model = trial("fp32", {"guards.non_finite_loss=skip", "guards.max_skipped_steps=3"});
  weight(model, "head.weight").fill_(NAN);
  for (int64_t step = 1; step <= 2; ++step) EXPECT_EQ(guard_names(model.run(step)), Strings{"non_finite_loss"});
  EXPECT_EQ(guard_names(model.run(3)), (Strings{"non_finite_loss", "skipped_steps"}));
}

TEST_P(Guards, ACacheThatOutlivesTheStepIsSeenOnTheHostAndThenOnTheDevice) {
  Trial model = trial("bf16", {"guards.stale_cast=warn"});
  at::autocast::increment_nesting();
  const train::StepResult first = model.run(1);
  const train::StepResult second = model.run(2);
  at::autocast::decrement_nesting();
  at::autocast::clear_cache();
  EXPECT_THAT(first.events.at(0).message, HasSubstr("still holds"));
  EXPECT_THAT(second.events.at(0).message, HasSubstr("older than the weight"));
}

TEST_P(Guards, AutocastLeftOnIsNamed) {
  Trial model = trial("fp32");
  const ops::Autocast left_on({model.job.runtime.device().type(), at::kBFloat16, true});
  EXPECT_THAT(model.run(1).events.at(0).message, HasSubstr("autocast is on (BFloat16) at the start"));
}

TEST_P(Guards, AnAllPaddingStepIsSkippedAndNotCalledDivergence) {
  Trial model = trial("fp32");
  const nn::Batch batch = model.step.host_batch(1);
  batch.at("lengths").zero_();
  const train::StepResult result = model.run(1, batch);
  EXPECT_EQ(guard_names(result), Strings{"empty_batch"});
  EXPECT_FALSE(result.applied);
  EXPECT_TRUE(model.run(2).applied);
}

TEST_P(Guards, MoreDocumentsThanARowHoldsAreNamed) {
  const Strings packed{"data.separate_documents=true", "data.sequence_length=512"};
  EXPECT_EQ(guard_names(trial("bf16", packed).run(1)), Strings{});
  const train::StepResult crowded =
      trial("bf16", packed + Strings{"data.max_documents=2", "guards.document_limit=skip"}).run(1);
  EXPECT_EQ(guard_names(crowded), Strings{"document_limit"});
  EXPECT_FALSE(crowded.applied);
}

TEST_P(Guards, WithoutThemFp16StillSkipsAnOverflowInTheForwardPass) {
  Trial model(kSmallLm, {"train.precision=fp16"}, {.device = GetParam(), .no_guards = true});
  weight(model, "decoder.blocks.1.feed_forward.up.weight").sign_().mul_(3e4);
  EXPECT_FALSE(model.run(1).applied);
}

TEST_P(Guards, ADeadGateIsNamedAfterItsWindow) {
  Trial model = trial("bf16", {"guards.dead_gate_steps=3"});
  weight(model, "decoder.blocks.1.attention.gate.1.bias").chunk(3)[1].fill_(-20);
  for (int64_t step = 1; step <= 2; ++step) EXPECT_EQ(guard_names(model.run(step)), Strings{});
  EXPECT_THAT(model.run(3).events.at(0).message, HasSubstr("blocks.1.attention.gate, selected branch"));
}

TEST(GateWeights, ZeroConstantAndNanAreNamedAndCanBeDrawnAfresh) {
  const Trial model(kSmallLm);
  const nn::Parameters& parameters = model.job.task->parameters();
  const nn::TensorMap healthy = model.snapshot();
  EXPECT_TRUE(guards::GateMonitor().inspect(parameters, {}).empty());
  for (const auto& [value, words] : {std::pair{0.0, "all zero"}, {0.5, "all 0.5"}, {NAN, "not finite"}}) {
    parameters.state_dict().at("decoder.blocks.1.attention.gate.0.weight").detach().fill_(value);
    const guards::Event event = guards::GateMonitor().inspect(parameters, {}).at(0);
    EXPECT_EQ(event.action, guards::Action::stop);
    EXPECT_THAT(event.message, HasSubstr(concat("blocks.1.attention.gate.0.weight is ", words)));
    EXPECT_EQ(guards::GateMonitor().inspect(parameters, {.reinitialize_gates = true}).at(0).action,
              guards::Action::warn);
    EXPECT_TRUE(same_bits(model.snapshot(), healthy));
  }
}

TEST(MemoryGrowth, ALeakIsNamedAndAJumpIsNot) {
  guards::MemoryGrowth leaking({.memory_growth_steps = 10});
  guards::MemoryGrowth jumping({.memory_growth_steps = 10});
  for (int64_t step = 0; step <= 10; ++step) {
    EXPECT_EQ(leaking.observe(1000 + step).has_value(), step == 10);
    EXPECT_FALSE(jumping.observe(step < 5 ? 1000 : 9000).has_value());
  }
}

TEST(PosteriorCollapse, NeedsAnEmptyLatentThatTheDecoderIgnores) {
  EXPECT_TRUE(guards::check_posterior({}, {0.01, 0, 20, 20.1}).has_value());
  EXPECT_FALSE(guards::check_posterior({}, {0.3, 2, 10, 20}).has_value());
  EXPECT_FALSE(guards::check_posterior({}, {40, 30, 20, 20.1}).has_value());
}

TEST(ErrorCatalog, NamesTheCauseAndNotItsEcho) {
  const auto name = [](const char* text) -> std::string {
    const auto known = errors::recognize_error(text);
    return known ? known->name : "unknown";
  };
  EXPECT_EQ(name("CUDA error: CUBLAS_STATUS_EXECUTION_FAILED\nCUDA error: device-side\n  assert triggered"),
            "device_assert");
  EXPECT_EQ(name("CUDA error: unspecified launch failure"), "illegal_access");
  EXPECT_EQ(name("ValueError: no such column"), "unknown");
  const Failure hidden =
      errors::diagnose(std::runtime_error("NVML_SUCCESS == r INTERNAL ASSERT FAILED at CUDACachingAllocator.cpp:830"));
  EXPECT_THAT(hidden.message, HasSubstr("probably out of memory"));
  EXPECT_EQ(hidden.code, ExitCode::device);
}

}  // namespace
}  // namespace keel::testing
