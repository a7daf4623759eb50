#include "ops/autocast.hpp"
#include "ops/cross_entropy.hpp"
#include "ops/linear.hpp"
#include "ops/pointwise.hpp"
#include "ops/rope.hpp"
#include "support/tensors.hpp"

namespace keel::testing {
namespace {

TEST(Comparison, FailsOnNanAndOnShape) {
  const at::Tensor x = at::ones({3});
  EXPECT_TRUE(close(x, x, 0));
  EXPECT_FALSE(close(x * NAN, x, 1e9));
  EXPECT_FALSE(close(x, x * NAN, 1e9));
  EXPECT_FALSE(close(x * NAN, x * NAN, 1e9));
  EXPECT_FALSE(close(x, at::ones({1}), 1e9));
}

TEST(Comparison, CheckedBackendCatchesAWrongOutputOrGradient) {
  const auto check = [](const ops::Operation& kernel) {
    return error_of<DeviceError>([&] {
      ops::dispatch("twice", ops::Backend::checked, {at::randn({9})}, kernel,
                    [](const ops::Tensors& x) { return ops::Tensors{2 * x[0]}; });
    });
  };
  EXPECT_THAT(check([](const ops::Tensors& x) { return ops::Tensors{2 * x[0] + 1}; }),
              AllOf(HasSubstr("twice"), HasSubstr("output 0")));
  EXPECT_THAT(check([](const ops::Tensors& x) { return ops::Tensors{x[0] + x[0].detach()}; }),
              HasSubstr("gradient of input 0"));
}

TEST(Rope, AnglesAreExactUnderAutocastUpToTheLongestSequence) {
  const ops::Autocast autocast({at::kCPU, at::kBFloat16, true});
  const std::vector<int64_t> positions{0, 256, 257, 65535, (1 << 20) - 1};
  const at::Tensor angles = ops::rope_cos_sin(at::tensor(positions), ops::Rope{1e4}.frequencies(64));
  for (int64_t row = 0; row < std::ssize(positions); ++row) {
    for (int i = 0; i < 32; ++i) {
      const double angle = static_cast<double>(positions[row]) * std::pow(1e4, -i / 32.0);
      EXPECT_NEAR(angles[row][i].item<double>(), std::cos(angle), 1e-7);
      EXPECT_NEAR(angles[row][32 + i].item<double>(), std::sin(angle), 1e-7);
    }
  }
}

TEST(Rope, ProductsDependOnTheDistanceAlone) {
  const at::Tensor pair = at::randn({2, 48});
  const auto product = [&](int64_t first, int64_t second) {
    const at::Tensor angles = ops::rope_cos_sin(at::tensor({first, second}), ops::Rope{1e4}.frequencies(16));
    const ops::Qkv heads = ops::split_heads(pair, {{1, 1, 16, 16}, angles}, ops::Backend::reference);
    return (heads.q[0] * heads.keys.k[1]).sum();
  };
  EXPECT_NEAR(product(3, 10).item<double>(), product(60'003, 60'010).item<double>(), 1e-4);
  EXPECT_FALSE(close(product(3, 10), product(3, 11), 1e-4));
}

TEST(Pointwise, ReferencesEqualLibTorchsOwn) {
  const at::Tensor x = at::randn({5, 16});
  const at::Tensor weight = at::randn({16});
  const ops::Normed result = ops::add_norm(x, 2 * x, weight, 1e-5, at::kFloat, ops::Backend::reference);
  EXPECT_TRUE(close(result.sum, 3 * x, 1e-6));
  EXPECT_TRUE(close(result.normed, at::rms_norm(3 * x, {16}, weight, 1e-5), 1e-6));
  EXPECT_TRUE(close(ops::gated(x, ops::Gating::swiglu, ops::Backend::reference),
                    at::glu(x.roll(8, 1)) * x.slice(1, 0, 8), 1e-6));
  EXPECT_TRUE(close(ops::add_norm(x + 5, {}, weight, 1e-5, at::kFloat, ops::Backend::reference, x[0]).normed,
                    at::layer_norm(x + 5, {16}, weight, x[0]), 1e-5));
}

TEST(LowRank, TheMergedProductHasThePlainOnesResultAndGradients) {
  const ops::Tensors x = ops::detached_leaves({random_doubles({5, 6}), random_doubles({2, 6}), random_doubles({7, 2})});
  const at::Tensor weight = random_doubles({7, 6});
  const at::Tensor bias = random_doubles({7});
  const auto product = [&] {
    return ops::linear(x[0], {weight, bias, {x[1], x[2], 1, {{0, 7}}}}, ops::Backend::reference);
  };
  EXPECT_TRUE(close(product(), at::linear(x[0], weight + x[2].mm(x[1]), bias), 1e-12));
  expect_gradients_match_differences(x, product);
}

TEST(LowRank, AnUpdateBelowTheRoundingOfBf16KeepsItsWholeEffect) {
  const at::Tensor x = at::randn({512, 256}).to(at::kBFloat16);
  const at::Tensor weight = at::randn({256, 256}).to(at::kBFloat16);
  const at::Tensor a = at::randn({8, 256});
  const at::Tensor b = 1e-4 * at::randn({256, 8});
  const at::Tensor exact = at::linear(x.to(at::kFloat), b.mm(a));
  const auto share_kept = [&](const at::Tensor& with, const at::Tensor& without) {
    return ((with.to(at::kFloat) - without) * exact).sum().item<double>() / exact.square().sum().item<double>();
  };
  const at::Tensor base = at::linear(x, weight);
  ops::LowRank adapter{a, b, 1, {{0, 256}}};
  const at::Tensor mixed =
      ops::linear(x, {weight, {}, adapter, ops::mixed_products(weight.scalar_type(), [own = weight] { return own; })},
                  ops::Backend::cuda);
  EXPECT_NEAR(share_kept(mixed, base), 1, 0.05);
  for (at::Tensor* factor : {&adapter.a, &adapter.b, &adapter.scales}) *factor = factor->to(x.dtype());
  EXPECT_NEAR(share_kept(ops::linear(x, {weight, {}, adapter}, ops::Backend::reference), base), 1, 0.05);
  EXPECT_LT(share_kept(at::linear(x, (weight + b.mm(a)).to(at::kBFloat16)), base), 0.5);
}

TEST(CrossEntropy, ChunksGiveThePlainLossAndGradientsAndIgnorePadding) {
  const ops::Tensors x = ops::detached_leaves({random_doubles({37, 6}), random_doubles({16, 6})});
  const at::Tensor labels = at::randint(13, {37}, at::kLong);
  const auto chunked = [&] { return ops::linear_cross_entropy(x[0], x[1], labels, 13, 128); };
  EXPECT_TRUE(close(chunked(),
                    at::cross_entropy_loss(at::linear(x[0], x[1].slice(0, 0, 13)), labels, {}, at::Reduction::None),
                    1e-12));
  expect_gradients_match_differences(x, chunked);
}

TEST(CrossEntropy, NeverHoldsAllLogits) {
  const c10::Device cpu = platform::open_device("cpu");
  const ops::Tensors x = ops::detached_leaves({at::randn({2048, 8}), at::randn({2048, 8})});
  const int64_t before = platform::memory(cpu).allocated;
  platform::reset_peak_memory(cpu);
  const at::Tensor losses = ops::linear_cross_entropy(x[0], x[1], at::zeros({2048}, at::kLong), 2048, 1 << 17);
  ops::gradients({losses}, x, {at::ones_like(losses)});
  EXPECT_LT(platform::memory(cpu).peak - before, 2048 * 2048);  // A quarter of them.
}

TEST(Autocast, LeavingTheOutermostScopeForgetsOldWeights) {
  const at::Tensor weight = at::ones({1, 1}).requires_grad_();
  const auto output = [&] {
    const ops::Autocast autocast({at::kCPU, at::kBFloat16, true});
    return at::linear(at::ones({1, 1}), weight);
  };
  EXPECT_EQ(output().scalar_type(), at::kBFloat16);
  weight.detach().fill_(2);
  EXPECT_EQ(output().item<double>(), 2);
  EXPECT_FALSE(ops::AutocastState::current(at::kCPU).enabled());
}

}  // namespace
}  // namespace keel::testing
