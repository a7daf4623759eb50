#include <c10/util/ScopeExit.h>

#include "kernels/fixture.hpp"
#include "models/transformer/causal_lm.hpp"
#include "ops/autocast.hpp"
#include "ops/autograd.hpp"
#include "optim/optimizer.hpp"

namespace keel::testing {
namespace {

class ModelKernels : public Kernels {};
KEEL_ON_KERNELS(ModelKernels);

TEST_P(ModelKernels, PointwiseAtBoundarySizes) {
  for (const c10::ScalarType dtype : {at::kBFloat16, at::kHalf}) {
    for (const auto& [rows, width] :
         sizes<std::pair<int, int>>({{1, 8}, {5, 264}, {33, 768}}, {{9000, 512}, {7, 6144}})) {
      EXPECT_NO_THROW(diagnostics::check_pointwise(rows, width, at::dtype(dtype).device(device)))
          << rows << " x " << width;
    }
  }
}

TEST_P(ModelKernels, LossAndGradientsEqualTheReference) {
  Config config = Config::parse("model: {attention: window, layers: 2, width: 64, heads: 2, kv_heads: 1}", "test");
  nn::Parameters parameters(device, 1);
  const models::CausalLm model(parameters, models::CausalLmConfig::read(config, 2048), 250);
  const at::Tensor tokens = at::randint(250, {2, 40}, at::dtype(at::kLong).device(device));
  const ops::Tensors trained = parameters.trainable_under("");
  const auto run = [&](const nn::Pass& pass) {
    const at::Tensor losses = (ops::Autocast({device.type(), pass.dtype, true}),
                               model.losses(model.states(tokens, plain(2, 40), pass), tokens.flip(1), pass));
    ops::Tensors results = ops::gradients({losses}, trained, {at::ones_like(losses)});
    results.push_back(losses);
    return results;
  };
  const ops::Tensors expected = run({});
  const ops::Tensors actual = run({.backend = ops::Backend::cuda, .dtype = at::kHalf});
  for (size_t i = 0; i < actual.size(); ++i) EXPECT_TRUE(close(actual[i], expected[i], 1e-2)) << "result " << i;
}

TEST_P(ModelKernels, LoraWithTokensTrainsWhatItValidatesAndWhatTheReferenceComputes) {
  for (const bool tied : {false, true}) {
    Config config = Config::parse(
        concat("{model: {attention: window, layers: 2, width: 64, heads: 2, kv_heads: 1, tie_embeddings: ",
               tied ? "true" : "false", "}, lora: {rank: 8, tokens: [7, 3, 200]}}"),
        "test");
    const auto shape = models::CausalLmConfig::read(config, 40);
    const at::Tensor tokens = at::randint(10, {2, 40}, at::dtype(at::kLong).device(device));
    const auto run = [&](ops::Backend backend, c10::ScalarType dtype) {
      nn::Parameters parameters(device, 1);
      parameters.use_lora(shape.lora, dtype);
      const models::CausalLm model(parameters, shape, 250);
      const ops::Tensors trained = parameters.trainable_under("");
      platform::seed(device, 2);
      for (const at::Tensor& weight : trained) weight.detach().normal_(0, 0.05);
      const ops::Autocast autocast({device.type(), dtype, true});
      const nn::Pass training{backend, dtype, true};
      const at::Tensor loss = model.summed_loss(model.states(tokens, plain(2, 40), training), tokens.flip(1),
                                                at::ones_like(tokens, at::kBool), training);
      ops::Tensors results = ops::gradients({loss}, trained, {at::ones_like(loss)});
      results.push_back(loss);

      const at::NoGradGuard no_gradients;
      const nn::Pass validation{backend, dtype};
      EXPECT_TRUE(close(model.losses(model.states(tokens, plain(2, 40), validation), tokens.flip(1), validation).sum(),
                        loss, 1e-6));
      return results;
    };
    const ops::Tensors expected = run(ops::Backend::reference, at::kFloat);
    const ops::Tensors actual = run(ops::Backend::cuda, at::kHalf);
    ASSERT_EQ(actual.size(), tied ? 18 : 19);
    for (size_t i = 0; i < actual.size(); ++i) EXPECT_TRUE(close(actual[i], expected[i], 1e-2)) << "result " << i;
  }
}

TEST_P(ModelKernels, CheckingTheKernelsFindsNoFaultInAStepOnAFrozenBase) {
  for (const char* lora : {"{rank: 8}", "{rank: 20, tokens: [7, 3]}", "{rank: 3, base: nf4}"}) {
    Config config = Config::parse(
        concat("{model: {attention: window, layers: 1, width: 64, heads: 2, kv_heads: 1}, lora: ", lora, "}"), "test");
    const auto shape = models::CausalLmConfig::read(config, 40);
    nn::Parameters parameters(device, 1);
    parameters.use_lora(shape.lora, at::kBFloat16);
    const models::CausalLm model(parameters, shape, 250);
    const at::Tensor tokens = at::randint(250, {2, 40}, at::dtype(at::kLong).device(device));
    const ops::Autocast autocast({device.type(), at::kBFloat16, true});
    const nn::Pass pass{ops::Backend::checked, at::kBFloat16, true};
    EXPECT_NO_THROW(model.summed_loss(model.states(tokens, plain(2, 40), pass), tokens.flip(1), tokens >= 0, pass))
        << lora;
  }
}

TEST_P(ModelKernels, FullAttentionTakesKeelsKernelWhereLibTorchDeclinesCudnn) {
  const auto heads = [&](int64_t count) { return at::randn({70, count, 256}, at::dtype(at::kHalf).device(device)); };
  const at::Tensor q = heads(2);
  const ops::KeyValue keys{heads(1), heads(1)};
  at::globalContext().setSDPUseCuDNN(false);
  const auto restore = c10::make_scope_exit([] { at::globalContext().setSDPUseCuDNN(true); });
  EXPECT_TRUE(close(ops::full_attention(q, keys, plain(1, 70), ops::Backend::cuda),
                    ops::full_attention(q, keys, plain(1, 70), ops::Backend::reference), 1e-2));
}

TEST_P(ModelKernels, AnAdapterWorksInEveryFormatAndInDecoding) {
  if (lacks_fp8()) GTEST_SKIP() << "needs FP8";
  nn::Parameters parameters(device, 1);
  parameters.use_lora({.rank = 4, .alpha = 6}, at::kBFloat16);
  const nn::Linear map(parameters, "map", 32, 48, {.bias = true, .bias_init = {0, 1}, .adapted_parts = {16, 32}});
  ops::Tensors leaves = parameters.trainable_under("");
  leaves[1].detach().normal_(0, 0.5);
  leaves.push_back(at::randn({16, 32}, at::dtype(at::kBFloat16).device(device)).requires_grad_());
  const at::Tensor update = at::block_diag(leaves[1].split_with_sizes({16, 32})).mm(leaves[0]) * 1.5;
  const at::Tensor exact =
      at::linear(ops::upcast(leaves[2]), map.weight().stored() + update, parameters.base().at("map.bias"));
  const at::Tensor d_y = at::randn_like(exact);
  const ops::Tensors expected = ops::gradients({exact}, leaves, {d_y});

  const ops::Autocast autocast({device.type(), at::kBFloat16, true});
  const nn::Pass decoding{ops::Backend::cuda, at::kBFloat16};
  const at::Tensor amax = at::zeros({3}, device);
  for (const std::string format : {"bf16", "fp8", "stored in fp8"}) {
    const bool fp8 = format != "bf16";
    if (fp8) map.weight().fp8 = {{{}, amax[0]}, {{}, amax[1]}, {{}, amax[2]}};
    if (format == "stored in fp8") map.weight().store_in_fp8(ops::Backend::cuda);
    const at::Tensor y = map(leaves[2], {ops::Backend::cuda, at::kBFloat16, true});
    const ops::Tensors actual = ops::gradients({y}, leaves, {d_y.to(y.dtype())});
    EXPECT_EQ(amax.gt(0).all().item<bool>(), fp8);
    EXPECT_TRUE(close(y, exact, fp8 ? 0.08 : 1e-2));
    for (size_t i = 0; i < 3; ++i) EXPECT_TRUE(close(actual[i], expected[i], fp8 ? 0.08 : 1e-2)) << i;
    const at::NoGradGuard no_gradients;
    ASSERT_TRUE(nn::Linear::decodes(leaves[2].slice(0, 0, 1), decoding));
    EXPECT_TRUE(
        close(map(leaves[2].slice(0, 0, 1), decoding), exact.slice(0, 0, 1), format == "stored in fp8" ? 0.08 : 1e-2));
  }
  EXPECT_EQ(map.weight().stored().storage().nbytes(), 2);
}

TEST_P(ModelKernels, AnAdapterTooSmallToChangeItsWeightStillCountsOnFewRowsAndOnMany) {
  for (const int64_t rows : {16, 400}) {
    nn::Parameters parameters(device, 1);
    parameters.use_lora({.rank = 4, .alpha = 4}, at::kBFloat16);
    const nn::Linear map(parameters, "map", 32, 96, {.adapted_parts = {96}});
    const at::Tensor x = at::randn({rows, 16}, at::dtype(at::kBFloat16).device(device));
    map.weight().stored().fill_(1);  // It takes each input to 0.
    ops::Tensors leaves = parameters.trainable_under("");
    leaves.push_back(at::cat({x, -x}, 1).requires_grad_());
    for (const double size : {1e-3, 10.0}) {
      leaves[1].detach().normal_(0, size);
      const at::Tensor exact = at::linear(ops::upcast(leaves[2]), map.weight().stored() + leaves[1].mm(leaves[0]));
      const at::Tensor d_y = at::randn_like(exact);
      const ops::Tensors expected = ops::gradients({exact}, leaves, {d_y});
      const ops::Autocast autocast({device.type(), at::kBFloat16, true});
      const at::Tensor y = map(leaves[2], {ops::Backend::cuda, at::kBFloat16, true});
      EXPECT_TRUE(close(y, exact, 1e-2)) << rows << " " << size;
      const ops::Tensors actual = ops::gradients({y}, leaves, {d_y.to(y.dtype())});
      for (size_t i = 0; i < 3; ++i)
        EXPECT_TRUE(close(actual[i], expected[i], 1e-2)) << rows << " " << size << " " << i;
    }
  }
}

TEST_P(ModelKernels, ATiedTableGetsTheGradientsOfTheHeadAndOfItsRows) {
  nn::Weight table(at::randn({40, 16}, device).requires_grad_());
  const at::Tensor ids = at::tensor({3, 9, 3, 39, 0, 3, 9}, at::kLong).to(device);
  const auto gradient = [&](const nn::Pass& pass) {
    const ops::Autocast autocast({device.type(), pass.dtype, true});
    const at::Tensor loss =
        table.summed_cross_entropy((table.rows(ids) / 8).to(pass.dtype), ids.flip(0), ids >= 0, 40, pass);
    return ops::gradients({loss}, {table.stored()}, {at::ones_like(loss)})[0];
  };
  const at::Tensor expected = gradient({});
  for (int i = 0; i < 2; ++i) EXPECT_TRUE(close(gradient({ops::Backend::cuda, at::kHalf, true}), expected, 3e-3));
}

TEST_P(ModelKernels, Nf4ExpandsToTheBitsOfTheReference) {
  for (const c10::ScalarType dtype : {at::kBFloat16, at::kHalf}) {
    const auto matrix = ops::Nf4Matrix::of(at::randn({131, 64}, device).to(dtype));
    EXPECT_TRUE(matrix.expanded(ops::Backend::cuda).equal(matrix.expanded(ops::Backend::reference)));
  }
}

TEST_P(ModelKernels, RecomputedAndOffloadedBlocksGiveTheSameGradients) {
  Config config = Config::parse(
      "model: {attention: nsa, nsa: {branches: selected, selected: 3}, layers: 3, width: 32, "
      "heads: 2, kv_heads: 1, head_size: 32}",
      "test");
  nn::Parameters parameters(device, 1);
  const models::CausalLm model(parameters, models::CausalLmConfig::read(config, 2048), 250);
  const at::Tensor tokens = at::randint(250, {1, 270}, at::dtype(at::kLong).device(device));
  gpu::SideStream beside(device);
  const auto gradients = [&](nn::Activations way) {
    const ops::Autocast autocast({device.type(), at::kHalf, true});
    const nn::Pass pass{.backend = ops::Backend::cuda, .dtype = at::kHalf, .activations = way, .beside = &beside};
    const at::Tensor losses = model.losses(model.states(tokens, plain(1, 270), pass), tokens.flip(1), pass);
    return ops::gradients({losses}, parameters.trainable_under(""), {at::ones_like(losses)});
  };
  const ops::Tensors expected = gradients(nn::Activations::kept);
  const ops::Tensors actual = gradients(nn::Activations::offloaded);
  for (size_t i = 0; i < actual.size(); ++i) EXPECT_TRUE(close(actual[i], expected[i], 3e-3)) << i;
}

TEST_P(ModelKernels, SplitProductsHaveThePrecisionOfFp32) {
  nn::Parameters parameters(device, 1);
  const nn::Linear map(parameters, "map", 256, 40, {.gain = 1e-3, .bias = true, .bias_init = {0, 1e-3}});
  const at::Tensor x = at::randn({33, 256}, device);
  const at::NoGradGuard no_gradients;
  const ops::Tensors own = parameters.trainable_under("");
  for (int i = 0; i < 2; ++i) {
    const at::Tensor exact = at::linear(x.to(at::kDouble), own[0].to(at::kDouble), own[1].to(at::kDouble));
    EXPECT_TRUE(close(map(x, {.splits_products = true}), exact, 2e-6));
    own[0].mul_(-3);
  }
  EXPECT_FALSE(map(x * 1e5, {.splits_products = true}).isfinite().all().item<bool>());
}

TEST_P(ModelKernels, AdamWEqualsLibTorchsKeepsItsCopiesCurrentAndRejectsWithoutAChange) {
  const auto trained = [&](ops::Backend backend) {
    nn::Parameters parameters(device, 1);
    for (int64_t i = 1; i <= 70; ++i) parameters.add(concat(i), {i, i}, {0, 1}, nn::Kind::matrix);
    const ops::Tensors weights = parameters.trainable_under("");
    // LibTorch rounds beta2 to fp32 before it subtracts it from 1, so this one is exact in fp32.
    const std::shared_ptr<nn::Weight> copied = parameters.weight_of(weights[68]);
    optim::Optimizer optimizer(parameters.trainable(), {.beta2 = 1 - 0x1p-10, .clip = 2}, device, backend);
    const at::Tensor copy =
        (ops::Autocast({device.type(), at::kBFloat16, true}), copied->read({ops::Backend::cuda, at::kBFloat16}));
    const at::Tensor one = at::ones({}, device);
    platform::seed(device, 1);
    for (const bool rejected : {false, true, false}) {
      ops::Tensors gradients;
      for (const at::Tensor& weight : weights) gradients.push_back(at::randn_like(weight) * (rejected ? NAN : 1));
      const at::Tensor before = weights[68].detach().clone();
      optimizer.step(gradients, 8 * one, 3 * one, one / 10, one == static_cast<int>(rejected));
      EXPECT_EQ(weights[68].equal(before), rejected);
      EXPECT_TRUE(copy.equal(weights[68].to(at::kBFloat16)));
    }
    nn::TensorMap all = optimizer.state_dict();
    all.merge(parameters.state_dict());
    return all;
  };
  const nn::TensorMap expected = trained(ops::Backend::reference);
  for (const auto& [name, tensor] : trained(ops::Backend::cuda))
    EXPECT_TRUE(close(tensor, expected.at(name), 1e-5)) << name;
}

}  // namespace
}  // namespace keel::testing
