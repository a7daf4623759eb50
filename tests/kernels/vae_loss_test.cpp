#include "ops/vae_loss.hpp"

#include "kernels/fixture.hpp"
#include "ops/autograd.hpp"
#include "ops/posterior.hpp"

namespace keel::testing {
namespace {

/// Of its five rows, the first is all right, the second has no Tc, and the last is padding.
class VaeLossKernels : public Kernels {
 protected:
  void SetUp() override {
    Kernels::SetUp();
    if (IsSkipped()) return;
    const auto random = [&](at::IntArrayRef shape) { return at::randn(shape, device); };
    const at::TensorOptions integers = at::dtype(at::kLong).device(device);
    const at::Tensor shares = random({5, 118}).relu();
    targets = {at::randint(70, {5, 37}, integers),
               at::arange(37, integers) < at::tensor({9, 37, 1, 33, 0}, integers).unsqueeze(1),
               at::tensor({1, 0, 1, 1, 0}, integers) > 0,
               random({5}),
               random({5, 132}),
               shares / shares.sum(1, true),
               random({5, 40}) > 1};
    weights = {1.5, 5, 2, 0.5, 0.3, at::full({}, 0.1, device), at::full({}, 9, integers), at::full({}, 7, integers)};
    inputs = {random({5, 37, 72}).to(at::kHalf),
              random({5, 132}).to(at::kHalf),
              random({5, 118}).to(at::kHalf),
              targets.tc + random({5}) / 15,
              random({5, 40}),
              random({5, 40})};
    inputs[0][0].scatter_(1, targets.labels[0].unsqueeze(1), 9);
  }

  [[nodiscard]] ops::VaeLoss loss_of(const ops::Tensors& x, ops::Backend backend) const {
    return ops::vae_loss({x[0].slice(2, 0, 70), x[1], x[2], x[3], x[4], x[5]}, targets, weights, backend);
  }

  ops::Tensors inputs;
  ops::VaeTargets targets;
  ops::VaeWeights weights;
};
KEEL_ON_KERNELS(VaeLossKernels);

TEST_P(VaeLossKernels, EveryFigureAndGradientEqualsTheReference) {
  inputs[0][2][0].fill_(1);  // A tie goes to the first token.
  targets.labels[2][0].zero_();
  const ops::Tensors x = ops::detached_leaves(inputs);
  const ops::VaeLoss actual = loss_of(x, ops::Backend::cuda);
  const ops::VaeLoss expected = loss_of(x, ops::Backend::reference);
  EXPECT_TRUE(close(actual.loss, expected.loss, 1e-5));
  for (size_t i = 0; i < expected.sums.size(); ++i)
    EXPECT_TRUE(close(actual.sums.at(i).second, expected.sums[i].second, 1e-5)) << expected.sums[i].first;
  EXPECT_EQ(actual.sums.back().second.item<float>(), 2);
  const ops::Tensors scale{at::full({}, 64.0, device)};
  const ops::Tensors found = ops::gradients({actual.loss}, x, scale);
  const ops::Tensors exact = ops::gradients({expected.loss}, x, scale);
  for (size_t i = 0; i < x.size(); ++i) EXPECT_TRUE(close(found[i], exact[i], 1e-3)) << i;
}

TEST_P(VaeLossKernels, ThePosteriorAndItsSampleEqualTheReference) {
  const ops::Tensors x{inputs[1], inputs[1].roll(1) * 9};
  const auto on = [&](ops::Backend backend) {
    return [&, backend](const ops::Tensors& own) {
      const ops::Posterior found = ops::bounded_posterior(own[0], own[1], 4, targets.magpie, backend);
      EXPECT_TRUE(found.saturated.equal(x[1].abs() > 8));
      return ops::Tensors{found.mean, found.log_variance, found.sample};
    };
  };
  EXPECT_LT(ops::compare(x, on(ops::Backend::cuda), on(ops::Backend::reference)).error, 1e-3);
}

TEST_P(VaeLossKernels, NaNReachesTheLossUnlessItsRowIsPadding) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    for (const int64_t row : {0, 4}) {
      ops::Tensors x = inputs;
      x[i] = x[i].clone();
      x[i][row].view({-1})[0].fill_(NAN);
      EXPECT_EQ(loss_of(x, ops::Backend::cuda).loss.isnan().item<bool>(), row == 0) << i;
    }
  }
  targets.labels[0][0].fill_(-1);
  EXPECT_TRUE(loss_of(inputs, ops::Backend::cuda).loss.isnan().item<bool>());
}

}  // namespace
}  // namespace keel::testing
