#include "precision/fp8_scales.hpp"

#include "kernels/fixture.hpp"
#include "nn/linear.hpp"
#include "ops/autocast.hpp"
#include "ops/autograd.hpp"

namespace keel::testing {
namespace {

/// Steps of one map in FP8, on an input and a gradient of given sizes.
class Fp8Steps : public Kernels {
 protected:
  struct Result {
    double error;  ///< Of the weight's gradient, which both of them enter.
    std::string said;
  };

  void SetUp() override {
    Kernels::SetUp();
    if (!IsSkipped() && lacks_fp8()) GTEST_SKIP() << "needs FP8";
  }

  Result step(double input, double gradient, bool forward_only = false) {
    nn::Parameters parameters(device, 1);
    const nn::Linear map(parameters, "map", 64, 64, {.adapted_parts = {64}});
    const at::Tensor x = (at::randn({64, 64}, device) * input).to(at::kBFloat16);
    const at::Tensor d_y = (at::randn({64, 64}, device) * gradient).to(at::kBFloat16);
    const at::Tensor exact = ops::upcast(d_y).t().mm(ops::upcast(x));

    guards::Checks checks(device, state_);
    const precision::Fp8Scales scales(checks, parameters.all(), {}, forward_only);
    const ops::Autocast autocast({device.type(), at::kBFloat16, true});
    const at::Tensor y = map(x, {ops::Backend::cuda, at::kBFloat16, true});
    const at::Tensor found = ops::gradients({y}, {map.weight().stored()}, {d_y})[0];
    scales.check(checks, {}, [](const at::Tensor&) {});
    const at::Tensor no = at::zeros({}, at::dtype(at::kBool).device(device));
    checks.commit(no, no);

    Result result{ops::relative_error(found, exact)};
    for (const guards::Event& event : events_of(checks)) result.said += concat(event.guard, ": ", event.message);
    return result;
  }

  /// Rounding costs 2.7% in E4M3 and 5.3% in E5M2, and the two factors' errors add in squares.
  static void expect_sound(const Result& result, double error = 0.059) {
    EXPECT_NEAR(result.error, error, 0.005);
    EXPECT_EQ(result.said, "");
  }

 private:
  nn::TensorMap state_;
};
KEEL_ON_KERNELS(Fp8Steps);

TEST_P(Fp8Steps, ATensorThatUnderflowsIsNamedAndItsScaleFollowsAtOnce) {
  expect_sound(step(1e4, 1e4));
  expect_sound(step(1e3, 10));
  const Result of_input = step(0.1, 10);
  EXPECT_GT(of_input.error, 0.2);
  EXPECT_TRUE(of_input.said.starts_with("fp8_underflow: the input of map.weight is ")) << of_input.said;
  expect_sound(step(0.1, 10));

  const Result of_gradient = step(0.1, 1e-3);
  EXPECT_GT(of_gradient.error, 0.1);
  EXPECT_TRUE(of_gradient.said.starts_with("fp8_underflow: the gradient of the output of map")) << of_gradient.said;
  expect_sound(step(0.1, 1e-3));
}

TEST_P(Fp8Steps, OneQuietStepDoesNotMakeTheNextSaturate) {
  expect_sound(step(1, 1));
  EXPECT_NE(step(1e-6, 1e-9).said, "");
  expect_sound(step(1, 1));
  EXPECT_EQ(step(1, 0).said, "");
  expect_sound(step(1, 1e4));
}

TEST_P(Fp8Steps, WithOnlyTheForwardPassInFp8AGradientOfAnySizeIsExact) {
  for (const double gradient : {1.0, 1e6, 1e-9, 1.0}) expect_sound(step(1, gradient, true), 0);
}

}  // namespace
}  // namespace keel::testing
