#include "ops/sampling.hpp"

#include "kernels/fixture.hpp"

namespace keel::testing {
namespace {

class SamplingKernels : public Kernels {
 protected:
  static at::Tensor drawn(const at::Tensor& logits, const at::Tensor& uniform, const ops::SamplingOptions& options) {
    const auto [tokens, is_finite] = ops::draw(logits, uniform, options, ops::Backend::checked);
    EXPECT_TRUE(is_finite.all().item<bool>());
    return tokens;
  }
};
KEEL_ON_KERNELS(SamplingKernels);

TEST_P(SamplingKernels, ADrawFromAllTokensLandsWhereTheirSumPassesTheNumber) {
  for (const int64_t vocabulary : sizes<int64_t>({4097, 9001}, {50'257, 262'144, 1 << 19})) {
    for (const auto& [dtype, temperature] : {std::pair{at::kBFloat16, 1.0}, {at::kHalf, 0.6}, {at::kFloat, 3.0}}) {
      const at::Tensor padded = 3 * at::randn({6, vocabulary + 3}, at::dtype(dtype).device(device));
      padded.slice(1, vocabulary).fill_(100);
      padded.slice(1, 0, 300).fill_(-INFINITY);
      const at::Tensor logits = padded.slice(1, 0, vocabulary);
      const at::Tensor uniform = at::tensor({0.F, 0.01F, 0.37F, 0.5F, 0.93F, 1 - 0x1p-24F}).to(device);
      const at::Tensor tokens = drawn(logits, uniform, {.temperature = temperature}).unsqueeze(1);
      const at::Tensor chances = (logits.to(at::kDouble) / temperature).softmax(1);
      const at::Tensor chance = chances.gather(1, tokens).squeeze(1);
      const at::Tensor past = chances.cumsum(1).gather(1, tokens).squeeze(1) - uniform;
      EXPECT_TRUE(((chance > 0) & (past > -1e-5) & (past < chance + 1e-5)).all().item<bool>()) << vocabulary << past;
    }
  }
}

TEST_P(SamplingKernels, TheLikeliestTokensComeInTheOrderOfAStableSort) {
  for (const int64_t vocabulary : sizes<int64_t>({4500}, {151'936})) {
    // Whole numbers have many ties, and the likeliest crowd into the first and the last part.
    const at::Tensor logits = at::randn({8, vocabulary}, device).round().to(at::kBFloat16);
    logits.slice(1, 0, 9).add_(3);
    logits.slice(1, -9).add_(3);
    const at::Tensor uniform = at::arange(0.6, 8, at::TensorOptions(device)) / 8;
    const auto [sorted, order] = logits.to(at::kFloat).sort(/*stable=*/true, 1, /*descending=*/true);
    for (const ops::SamplingOptions& options :
         std::vector<ops::SamplingOptions>{{1, 1}, {0.7, 20, 0.8}, {5, 50}, {5, 256, 0.97}, {1, 40, 1e-9}}) {
      const at::Tensor ranks = ops::sample(sorted.slice(1, 0, options.top_k), uniform, options);
      EXPECT_TRUE(drawn(logits, uniform, options).equal(order.gather(1, ranks.unsqueeze(1)).squeeze(1)))
          << options.top_k;
    }
    EXPECT_TRUE(drawn(logits, {}, {.temperature = 0}).equal(order.select(1, 0)));
  }
}

TEST_P(SamplingKernels, NoTemperatureAndNoTopKDrawsATokenThatIsRuledOut) {
  const at::Tensor logits = at::full({2, 5000}, -INFINITY, device);
  logits.select(1, 700).fill_(-2);
  logits.select(1, 4999).fill_(-1);
  const at::Tensor uniform = at::tensor({0.F, 1 - 0x1p-24F}).to(device);
  for (const int64_t top_k : {0, 5}) {
    EXPECT_TRUE((drawn(logits, uniform, {1e-300, top_k}) == 4999).all().item<bool>());
    EXPECT_EQ(drawn(logits, uniform, {1e300, top_k}).sum().item<int64_t>(), 700 + 4999);
  }
}

TEST_P(SamplingKernels, ARowWhoseLargestLogitIsNotFiniteIsMarkedAndStillGetsAToken) {
  const at::Tensor logits = at::randn({4, 5000}, at::dtype(at::kBFloat16).device(device));
  logits[0][4999].fill_(NAN);
  logits[1][300].fill_(INFINITY);
  logits[2].fill_(-INFINITY);
  logits[3][17].fill_(-INFINITY);
  for (const ops::Backend backend : {ops::Backend::cuda, ops::Backend::checked, ops::Backend::reference}) {
    for (const ops::SamplingOptions& options : std::vector<ops::SamplingOptions>{{0}, {1}, {1, 5, 0.9}, {1, 0, 0.9}}) {
      const auto [tokens, is_finite] = ops::draw(logits, at::rand({4}, device), options, backend);
      EXPECT_TRUE(is_finite.equal(at::arange(4, device) == 3));
      EXPECT_TRUE(((tokens >= 0) & (tokens < 5000)).all().item<bool>());
    }
  }
}

}  // namespace
}  // namespace keel::testing
