#include "kernels/fixture.hpp"
#include "kernels/packed_gates.hpp"
#include "nn/layers.hpp"
#include "ops/autocast.hpp"
#include "ops/autograd.hpp"
#include "ops/fused_products.hpp"
#include "ops/summed_cross_entropy.hpp"

namespace keel::testing {
namespace {

/// No size is a whole number of tiles, and each thread block gets several.
class FusedProducts : public Kernels {
 protected:
  void SetUp() override {
    Kernels::SetUp();
    if (!IsSkipped() && !ops::fuses_product(rows, kColumns, {kWidth})) GTEST_SKIP() << "needs Hopper";
  }

  static constexpr int64_t kWidth = 72;
  static constexpr int64_t kColumns = 1096;
  int64_t rows = emulated() ? 300 : 20'100;
};
KEEL_ON_KERNELS(FusedProducts);

TEST_P(FusedProducts, AFeedForwardEqualsTheReferenceWithAndWithoutAdapters) {
  using enum nn::Activation;
  for (const auto& [activation, rank] : {std::pair{swiglu, 0}, {geglu, 8}, {gelu, 0}, {gelu, 8}}) {
    nn::Parameters parameters(device, 1);
    parameters.use_lora({.rank = rank, .alpha = 16}, at::kFloat);
    const nn::Norm norm(parameters, "norm", kWidth, 1e-5);
    const nn::FeedForward layers(parameters, "f", {1, kWidth, kColumns, {activation}});
    ops::Tensors leaves = parameters.trainable_under("");
    for (const at::Tensor& weight : leaves) weight.detach().normal_(0, 0.1);
    const at::Tensor x = leaves.emplace_back(at::randn({rows, kWidth}, device).requires_grad_());
    const auto output = [&](const nn::Pass& pass) {
      const ops::Autocast autocast({device.type(), pass.dtype, true});
      nn::Residual stream{x, {}};
      return ops::upcast(layers(norm, stream, pass));
    };
    const at::Tensor exact = output({});
    const at::Tensor d_y = at::randn_like(exact);
    const ops::Tensors expected = ops::gradients({exact}, leaves, {d_y});
    const nn::Pass pass{ops::Backend::cuda, rank > 0 ? at::kBFloat16 : at::kHalf, true};
    const at::Tensor y = output(pass);
    EXPECT_TRUE(close(y, exact, 1e-2));
    const ops::Tensors actual = ops::gradients({y}, leaves, {d_y});
    for (size_t i = 0; i < actual.size(); ++i) EXPECT_TRUE(close(actual[i], expected[i], 1e-2)) << rank << " " << i;
    const at::NoGradGuard no_gradients;
    EXPECT_TRUE(output(pass).equal(y));
  }
}

TEST_P(FusedProducts, AGatedProductInFp8EqualsItsStepsWithAndWithoutALimit) {
  constexpr ops::Backend kCuda = ops::Backend::cuda;
  const auto in_fp8 = [&](int64_t count) {
    const at::Tensor values = at::randn({count, 272}, device).to(at::kBFloat16) / 4;
    return ops::operand(values, ops::Gating::none, {.rows = true, .range = {{}, at::zeros({}, device)}}, kCuda);
  };
  const auto widened = [](const ops::Operand& x) { return x.rows.to(at::kFloat) * x.scale; };
  const ops::Operand x = in_fp8(rows / 16 * 16);
  const ops::Operand matrix = in_fp8(1120);
  const ops::Products::Term term{x.wide.slice(1, 0, 72), matrix.wide.slice(1, 72, 144).t()};
  for (const double limit : {0.0, 2.0}) {
    const auto forms = [&] {
      return ops::Forms{true, true, false, {at::full({}, limit, device), at::zeros({}, device)}};
    };
    const ops::Forms own = forms();
    const auto into = [&](const at::Tensor& kept) {
      return ops::gated_fp8_product(x, matrix, limit > 0 ? term : ops::Products::Term{}, ops::Gating::swiglu, own,
                                    kept);
    };
    const at::Tensor y = x.wide.new_empty({x.wide.size(0), 1120});
    const at::Tensor packed = ops::allocate_packed(y, 1120);
    const ops::Operand activation = into(y);
    for (const at::Tensor& kept : {packed, at::Tensor()}) EXPECT_TRUE(widened(into(kept)).equal(widened(activation)));
    EXPECT_TRUE(unpacked(packed).equal(rounded_in_blocks(y)));
    EXPECT_TRUE(
        close(y, ops::upcast(term.left.mm(term.right)).addmm(widened(x), widened(matrix).t(), limit > 0), 5e-3));
    EXPECT_TRUE(close(activation.wide, ops::gated(y, ops::Gating::swiglu, kCuda), 1e-3));
    EXPECT_EQ(own.range.amax.item<float>(), activation.wide.abs().max().item<float>());
    EXPECT_TRUE(widened(activation).equal(widened(ops::operand(activation.wide, ops::Gating::none, forms(), kCuda))));
  }
}

TEST_P(FusedProducts, AProjectionThatRotatesItsHeadsEqualsItsSteps) {
  constexpr ops::Backend kCuda = ops::Backend::cuda;
  struct Case {
    ops::HeadShape heads;
    bool has_norms;
    std::string format;
  };
  for (const auto& [heads, has_norms, format] : {Case{{5, 2, 128, 104}, true, "bf16"},
                                                 {{11, 3, 64, 64}, false, "fp16"},
                                                 {{3, 1, 256, 256}, true, "adapter"},
                                                 {{61, 4, 16, 16}, true, "fp8"},
                                                 {{7, 1, 128, 128}, true, "fp8 with an adapter"}}) {
    const c10::ScalarType dtype = format == "fp16" ? at::kHalf : at::kBFloat16;
    const int64_t tokens = format.starts_with("fp8") ? rows / 16 * 16 : rows + 1;
    const int64_t outputs = (heads.heads + heads.kv_heads) * heads.key_size + heads.kv_heads * heads.value_size;
    nn::Parameters parameters(device, 1);
    parameters.use_lora({.rank = format.ends_with("adapter") ? 8 : 0, .alpha = 16}, at::kFloat);
    const nn::Linear map(parameters, "map", 80, outputs, {.adapted_parts = {outputs}});
    const at::Tensor amax = at::zeros({3}, device);
    if (format.starts_with("fp8")) map.weight().fp8 = {{{}, amax[0]}, {{}, amax[1]}, {{}, amax[2]}};
    ops::Tensors leaves = parameters.trainable_under("");
    for (const at::Tensor& weight : leaves) weight.detach().normal_(0, 0.1);
    const auto leaf = [&](const at::Tensor& values) { return leaves.emplace_back(values.requires_grad_()); };
    const at::Tensor x = leaf(at::randn({tokens, 80}, at::dtype(dtype).device(device)));
    const auto norm = [&, size = heads.key_size] { return leaf(at::randn({size}, device)); };
    const ops::Rotation given{heads, at::randn({tokens, heads.key_size}, device),
                              has_norms ? ops::HeadNorms{norm(), norm(), 1e-3} : ops::HeadNorms{}};
    const auto results = [&](bool at_once) {
      const ops::Autocast autocast({device.type(), dtype, true});
      ops::Rotation rotation = given;
      const at::Tensor y = map(x, {kCuda, dtype, true}, ops::Epilogue::none, at_once ? &rotation : nullptr);
      EXPECT_EQ(rotation.result.defined(), at_once) << format;
      const ops::Qkv qkv = ops::split_heads(y, rotation, kCuda);
      ops::Tensors all{qkv.q, qkv.keys.k, qkv.keys.v};
      if (!at::GradMode::is_enabled()) return all;
      platform::seed(device, 2);
      const ops::Tensors gradients =
          ops::gradients(all, leaves, {at::randn_like(all[0]), at::randn_like(all[1]), at::randn_like(all[2])});
      all.insert(all.end(), gradients.begin(), gradients.end());
      return all;
    };
    const platform::NumericMode poisoned(false, true);
    const ops::Tensors expected = results(false);
    const ops::Tensors actual = results(true);
    for (size_t i = 0; i < actual.size(); ++i)
      EXPECT_TRUE(close(actual[i], expected[i], ops::kKernelTolerance)) << format << " " << i;
    const at::NoGradGuard no_gradients;
    const ops::Tensors inferred = results(true);
    for (size_t i = 0; i < inferred.size(); ++i) EXPECT_TRUE(inferred[i].equal(actual[i])) << format << " " << i;
  }
}

TEST_P(FusedProducts, AHeadInFp8HasExactLossesAndGradientsWithinItsRounding) {
  constexpr int64_t kVocabulary = 4101;
  constexpr int64_t kLabels = 3000;
  const int64_t tokens = rows / 16 * 16;
  const at::Tensor x = at::randn({tokens, 80}, at::dtype(at::kBFloat16).device(device));
  const at::Tensor table = ops::upcast((at::randn({kVocabulary + 2, 80}, device) / 4).to(at::kBFloat16));
  const at::Tensor labels = at::randint(kLabels, {tokens}, x.options().dtype(at::kLong));
  // A label that is certain, one that is all but impossible, and one of a row whose logits are all equal.
  x.slice(0, 0, 3).copy_(table[700] * at::tensor({90, 90, 0}).to(device).unsqueeze(1));
  labels.slice(0, 0, 2).copy_(at::tensor({700, 3}));
  for (const bool is_trained : {true, false}) {
    const int64_t most_counted = is_trained ? tokens : tokens - 32;
    const at::Tensor counted = at::arange(tokens, labels.options()) < most_counted - 7;
    ops::Tensors leaves = ops::detached_leaves({x, table});
    const at::Tensor weight = leaves[1].requires_grad_(is_trained);
    leaves.resize(is_trained ? 2 : 1);
    const auto results = [&](const at::Tensor& step) {
      const at::Tensor loss =
          ops::summed_cross_entropy(leaves[0], weight, labels, counted, kVocabulary, ops::Backend::cuda,
                                    {.most_counted = most_counted, .fp8_step = step});
      ops::Tensors all = ops::gradients({loss}, leaves, {at::full_like(loss, 0.3)});
      all.push_back(loss);
      return all;
    };
    const platform::NumericMode poisoned(false, true);
    const ops::Tensors expected = results({});
    const ops::Tensors actual = results(labels[0]);
    EXPECT_TRUE(close(actual.back(), expected.back(), 1e-6));
    for (size_t i = 0; i < leaves.size(); ++i) {
      EXPECT_TRUE(close(actual[i], expected[i], 0.05)) << i;
      EXPECT_FALSE(close(actual[i], expected[i], 0.01)) << "not in FP8";
    }
    for (const int64_t row : {1, 2}) EXPECT_TRUE(close(actual[0][row], expected[0][row], 0.05)) << row;
    EXPECT_LT(actual[0][0].abs().max().item<float>(), 1e-20);
    if (!is_trained) continue;
    // Tokens that are no label have only the small probabilities as their gradient. Those are rounded twice.
    EXPECT_TRUE(close(actual[1].slice(0, kLabels), expected[1].slice(0, kLabels), 0.08));
    EXPECT_EQ(actual[1].slice(0, kVocabulary).abs().max().item<float>(), 0);
  }
}

TEST_P(FusedProducts, TheLossHoldsForLabelsThatAreCertainOrFarFromIt) {
  constexpr int64_t kVocabulary = kColumns - 5;
  // Small whole numbers, so that every logit is exact in bf16, even the large ones of the first three rows.
  const at::TensorOptions narrow = at::dtype(at::kBFloat16).device(device);
  const at::Tensor x = at::randint(-1, 2, {rows, kWidth}, narrow);
  const at::Tensor table = at::randint(-1, 2, {kColumns, kWidth}, device) / 2;
  const at::Tensor labels = at::randint(kVocabulary, {rows}, narrow.dtype(at::kLong));
  x.select(1, 0).zero_();
  x.slice(0, 0, 3).zero_().select(1, 0).copy_(at::tensor({1, 1, -1}));
  table.select(1, 0).zero_()[700].fill_(200);
  labels.slice(0, 0, 3).copy_(at::tensor({700, 3, 700}));
  const ops::Tensors leaves = ops::detached_leaves({x, table});
  for (const int64_t counted_rows : {int64_t{3}, rows - 7}) {
    const at::Tensor counted = at::arange(rows, labels.options()) < counted_rows;
    const auto results = [&](const at::Tensor& states, ops::Backend backend) {
      const at::Tensor slope = at::full({}, 0.3, device);  // It is as expected for only one of the two counts.
      const at::Tensor loss = ops::summed_cross_entropy(states, leaves[1], labels, counted, kVocabulary, backend,
                                                        {.expected_slope = counted_rows > 3 ? slope : slope / 7});
      ops::Tensors all = ops::gradients({loss}, leaves, {slope});
      all.push_back(loss);
      return all;
    };
    const ops::Tensors expected = results(ops::upcast(leaves[0]), ops::Backend::reference);
    const ops::Tensors actual = results(leaves[0], ops::Backend::cuda);
    for (size_t i = 0; i < 3; ++i)
      EXPECT_TRUE(close(actual[i], expected[i], i < 2 ? 1e-2 : 1e-5)) << counted_rows << " " << i;
  }
}

}  // namespace
}  // namespace keel::testing
