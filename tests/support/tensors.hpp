#pragma once

#include <ATen/ATen.h>

#include "ops/autograd.hpp"
#include "platform/device.hpp"
#include "support/files.hpp"

namespace keel::testing {

/// Fails on NaN and on a difference in shape.
inline ::testing::AssertionResult close(const at::Tensor& actual, const at::Tensor& expected, double tolerance) {
  const double error = ops::relative_error(actual, expected);
  if (error <= tolerance) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << "relative error " << error << ", over " << tolerance;
}

inline at::Tensor random_doubles(at::IntArrayRef shape) { return at::randn(shape, at::kDouble); }

/// Compares each input's gradient, along a random direction, with a central difference. Inputs are fp64 leaves.
inline void expect_gradients_match_differences(const ops::Tensors& inputs, const std::function<at::Tensor()>& compute) {
  const at::Tensor out = compute();
  const at::Tensor weights = at::randn_like(out);
  const ops::Tensors gradients = ops::gradients({out}, inputs, {weights});
  const at::NoGradGuard no_gradients;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const at::Tensor step = at::randn_like(inputs[i]) * 1e-6;
    inputs[i].add_(step);
    const at::Tensor above = compute();
    inputs[i].sub_(2 * step);
    const at::Tensor below = compute();
    inputs[i].add_(step);
    EXPECT_TRUE(close((gradients[i] * step).sum(), ((above - below) * weights).sum() / 2, 1e-5)) << "input " << i;
  }
}

/// Runs each test with the parameters "cpu" and "cuda", named Cpu and Gpu.
class OnEachDevice : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (on_gpu() && gpu::count() == 0) GTEST_SKIP() << "needs a GPU";
  }
  [[nodiscard]] static bool on_gpu() { return GetParam() == "cuda"; }
};

}  // namespace keel::testing

#define KEEL_ON_EACH_DEVICE(suite)                                    \
  INSTANTIATE_TEST_SUITE_P(, suite, ::testing::Values("cpu", "cuda"), \
                           [](const auto& test) { return test.param == "cpu" ? "Cpu" : "Gpu"; })
