#include <c10/util/ScopeExit.h>

#include "distributed/gradients.hpp"
#include "kernels/fixture.hpp"
#include "models/transformer/causal_lm.hpp"
#include "models/transformer/sequence_cache.hpp"
#include "ops/autocast.hpp"
#include "ops/autograd.hpp"
#include "optim/optimizer.hpp"

namespace keel::testing {
namespace {

at::Tensor extend(const models::CausalLm& model, const at::Tensor& tokens, nn::KvCache& cache, const nn::Pass& pass) {
  at::Tensor states = model.states(tokens, cache.next(tokens.size(1)), pass, &cache);
  cache.advance(tokens.size(1));
  return states;
}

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

TEST_P(ModelKernels, FullAttentionTakesKeelsKernelWhereLibTorchDeclinesCudnn) {
  const auto heads = [&](int64_t count) { return at::randn({70, count, 256}, at::dtype(at::kHalf).device(device)); };
  const at::Tensor q = heads(2);
  const ops::KeyValue keys{heads(1), heads(1)};
  at::globalContext().setSDPUseCuDNN(false);
  const auto restore = c10::make_scope_exit([] { at::globalContext().setSDPUseCuDNN(true); });
  EXPECT_TRUE(close(ops::full_attention(q, keys, plain(1, 70), ops::Backend::cuda),
                    ops::full_attention(q, keys, plain(1, 70), ops::Backend::reference), 1e-2));
}

TEST_P(ModelKernels, ProductsWriteIntoTheBucketsOverMicroBatchesEvenIfAWeightIsUsedTwice) {
  for (const int64_t bucket_bytes : {512, 1 << 20}) {
    nn::Parameters parameters(device, 1);
    const nn::Linear once(parameters, "once", 16, 16, {.bias = true});
    const nn::Linear twice(parameters, "twice", 16, 16);
    const at::Tensor x = at::randn({6, 16}, device);
    const auto loss_of = [&](const at::Tensor& rows, const nn::Pass& pass) {
      const ops::Autocast autocast({device.type(), pass.dtype, true});
      return ops::upcast(twice(twice(once(rows, pass), pass), pass)).square().sum();
    };
    const at::Tensor one = at::ones({}, device);
    const ops::Tensors expected = ops::gradients({loss_of(x, {})}, parameters.trainable_under(""), {one});
    distributed::Gradients gradients(distributed::ProcessGroup::alone(), parameters.trainable(),
                                     {parameters.trainable(), bucket_bytes});
    for (int64_t i = 0; i < 3; ++i)
      gradients.backward(loss_of(x.narrow(0, 2 * i, 2), {ops::Backend::cuda, at::kHalf, true}), one, i == 0, i == 2);
    const ops::Tensors actual = gradients.finish().gradients;
    for (size_t i = 0; i < expected.size(); ++i) EXPECT_TRUE(close(actual[i], expected[i], 3e-3)) << i;
  }
}

TEST_P(ModelKernels, AnAdapterWorksInEveryFormatAndInDecoding) {
  if (!emulated() && gpu::properties(device).capability < 89) GTEST_SKIP() << "needs FP8";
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

TEST_P(ModelKernels, EachFamilyDecodesOneRowAsTheReferenceComputesIt) {
  for (const char* family : {"qwen2", "qwen3", "gemma3", "gpt2"}) {
    Config config =
        Config::parse(concat("model: {family: ", family, ", attention: nsa, window_layers: [1], layers: 2, ",
                             "width: 64, heads: 4, kv_heads: 2, head_size: 32, window: 5}"),
                      "test");
    nn::Parameters parameters(device, 1);
    const models::CausalLm model(parameters, models::CausalLmConfig::read(config, 12), 256);
    const at::NoGradGuard no_gradients;
    for (const nn::Parameter& parameter : parameters.all()) {
      if (parameter.value.dim() == 1) parameter.value.add_(at::randn_like(parameter.value), 0.2);
    }
    const at::Tensor tokens = at::randint(256, {1, 12}, at::dtype(at::kLong).device(device));
    const at::Tensor expected = model.logits(model.states(tokens, plain(1, 12), {}), {});

    const ops::Autocast autocast({device.type(), at::kHalf, true});
    const nn::Pass pass{ops::Backend::cuda, at::kHalf};
    nn::KvCache cache = model.decoder().make_cache(1, 12, pass);
    ops::Tensors logits;
    for (const at::Tensor& token : tokens.split(1, 1))
      logits.push_back(model.logits(extend(model, token, cache, pass), pass));
    EXPECT_TRUE(close(at::cat(logits), expected, 1e-2)) << family;
  }
}

void expect_same_bytes(const ops::Operand& found, const ops::Operand& expected, const ops::Forms& forms) {
  EXPECT_TRUE(!forms.wide || found.wide.equal(expected.wide));
  EXPECT_TRUE(!forms.rows || found.rows.view(at::kByte).equal(expected.rows.view(at::kByte)));
  EXPECT_TRUE(!forms.columns || found.columns.view(at::kByte).equal(expected.columns.view(at::kByte)));
  EXPECT_TRUE(found.scale.equal(expected.scale));
}

TEST_P(ModelKernels, QuantizingRoundsAndSaturatesAsTheReferenceDoes) {
  const at::TensorOptions floats = at::dtype(at::kFloat).device(device);
  for (const auto& [rows, columns] : sizes<std::pair<int, int>>({{16, 16}, {80, 208}}, {{4112, 3072}})) {
    for (const auto& [is_gradient, limit] : {std::pair{false, 0.0}, {false, 2.0}, {true, 0.0}}) {
      const at::Tensor x = at::randn({rows, columns}, floats.dtype(at::kBFloat16));
      const ops::Forms forms{true, true, true, {at::full({}, limit, floats), at::zeros({}, floats)}, is_gradient};
      const auto on = [&](ops::Backend backend) { return ops::operand(x, ops::Gating::none, forms, backend); };
      const ops::Operand found = on(ops::Backend::cuda);
      EXPECT_EQ(forms.range.amax.item<float>(), x.abs().max().item<float>());
      expect_same_bytes(found, on(ops::Backend::reference), forms);
      EXPECT_TRUE(close(found.rows.to(at::kFloat) * found.scale, limit > 0 ? x.clamp(-limit, limit) : x, 0.07));
      x[3][5].fill_(INFINITY);
      EXPECT_TRUE(on(ops::Backend::cuda).rows.to(at::kFloat)[3][5].isnan().item<bool>());
    }
  }
}

TEST_P(ModelKernels, AGatedActivationAndItsGradientAreWrittenInFp8AndMeasured) {
  const at::TensorOptions narrow = at::dtype(at::kBFloat16).device(device);
  for (const auto& [rows, width] : sizes<std::pair<int, int>>({{16, 16}, {144, 80}}, {{4112, 3072}})) {
    for (const ops::Gating gating : {ops::Gating::swiglu, ops::Gating::geglu}) {
      const at::Tensor x = at::randn({rows, int64_t{2} * width}, narrow);
      const at::Tensor d_gated = at::randn({rows, width}, narrow);
      const at::Tensor amax = at::zeros({2}, device);
      const ops::Forms forward{true, true, false, {{}, amax[0]}};
      const ops::Forms again{true, false, true, {{}, amax[0]}, false, true};
      const ops::Forms backward{true, true, true, {{}, amax[1]}, true};
      const ops::Operand activation = ops::operand(x, gating, forward, ops::Backend::cuda);
      const auto [gradient, repeated] = ops::gated_operands(x.clone(), gating, d_gated.clone(), backward, again);
      EXPECT_TRUE(amax.equal(at::stack({activation.wide.abs().max(), gradient.wide.abs().max()}).to(at::kFloat)));
      EXPECT_TRUE(close(activation.wide, ops::gated(x, gating, ops::Backend::cuda), 1e-3));
      EXPECT_TRUE(close(repeated.wide, activation.wide, 1e-3));
      EXPECT_TRUE(close(gradient.wide, ops::gated_backward(x.clone(), gating, d_gated, {}), 1e-3));
      for (const auto& [found, forms] : {std::pair{activation, forward}, {repeated, again}, {gradient, backward}})
        expect_same_bytes(found, ops::operand(found.wide, ops::Gating::none, forms, ops::Backend::reference), forms);
    }
  }
}

TEST_P(ModelKernels, Fp8ProductsAddToAGradientAndToAnAdaptersTerm) {
  if (!emulated() && gpu::properties(device).capability < 89) GTEST_SKIP() << "needs FP8";
  const auto random = [&](int64_t rows, int64_t columns) {
    return at::randn({rows, columns}, at::dtype(at::kBFloat16).device(device));
  };
  const at::Tensor amax = at::zeros({3}, device);
  const auto products =
      ops::fp8_products({random(272, 144)}, {{{}, amax[0]}, {{}, amax[1]}, {{}, amax[2]}}, ops::Backend::cuda);
  const auto operand = [&](int64_t width, bool is_gradient) {
    return ops::operand(random(208, width), ops::Gating::none, products->forms({is_gradient, true, true}),
                        ops::Backend::cuda);
  };
  const ops::Operand x = operand(144, false);
  const ops::Operand d_y = operand(272, true);
  const ops::Products::Term forward{random(208, 8), 4 * random(8, 272)};
  const ops::Products::Term backward{random(208, 8), 4 * random(8, 144)};
  EXPECT_TRUE(
      close(products->output(x, {}, forward), products->output(x, {}, {}) + forward.left.mm(forward.right), 1e-2));
  EXPECT_TRUE(
      close(products->d_input(d_y, backward), products->d_input(d_y, {}) + backward.left.mm(backward.right), 1e-2));
  const at::Tensor once = at::empty({272, 144}, device);
  products->d_weight({once}, d_y, x);
  const at::Tensor sum = at::empty({4 + once.numel()}, device).slice(0, 4).view_as(once).copy_(once);
  products->d_weight({sum, true}, d_y, x);
  EXPECT_TRUE(close(sum, 2 * once, 1e-3));
}

TEST_P(ModelKernels, Fp8ProductsAreNearTheExactOnes) {
  if (!emulated() && gpu::properties(device).capability < 89) GTEST_SKIP() << "needs FP8";
  const at::TensorOptions floats = at::dtype(at::kFloat).device(device);
  const auto map = [&](const at::Tensor& weight, const at::Tensor& bias, ops::Backend backend) {
    const at::Tensor amax = at::zeros({3}, floats);
    return ops::LinearMap{
        weight,
        bias,
        {},
        ops::fp8_products({weight.detach().to(at::kBFloat16)}, {{{}, amax[0]}, {{}, amax[1]}, {{}, amax[2]}}, backend)};
  };
  const auto on = [&](ops::Backend backend) {
    return [&, backend](const ops::Tensors& x) {
      return ops::Tensors{ops::linear(x[0], map(x[1], x[2], backend), backend)};
    };
  };
  ops::Tensors inputs{at::randn({96, 48}, floats.dtype(at::kBFloat16)), at::randn({64, 48}, floats) / 7,
                      at::randn({64}, floats)};
  EXPECT_LT(ops::compare(inputs, on(ops::Backend::cuda), on(ops::Backend::reference)).error, ops::kKernelTolerance);
  // E5M2 keeps three significant bits, and E4M3 four.
  const auto exact = [](const ops::Tensors& x) { return ops::Tensors{at::linear(x[0], x[1], x[2])}; };
  EXPECT_LT(ops::compare(inputs, on(ops::Backend::cuda), exact).error, 0.08);

  inputs.push_back(at::randn({16, 32}, floats) / 6);
  const auto gated = [&](bool at_once) {
    return [&, at_once](const ops::Tensors& x) {
      constexpr ops::Backend kCuda = ops::Backend::cuda;
      const ops::LinearMap up = map(x[1], x[2], kCuda);
      const ops::LinearMap down = map(x[3], {}, kCuda);
      return ops::Tensors{
          at_once ? ops::gated_linears(x[0], up, ops::Gating::swiglu, down, kCuda)
                  : ops::linear(ops::gated(ops::linear(x[0], up, kCuda), ops::Gating::swiglu, kCuda), down, kCuda)};
    };
  };
  EXPECT_LT(ops::compare(inputs, gated(true), gated(false)).error, ops::kKernelTolerance);
}

TEST_P(ModelKernels, CachedLogitsEqualTheFullPassAndTheReference) {
  for (const auto& [attention, compression] : {std::pair{"window", "mean"}, {"nsa", "mlp"}, {"nsa", "mean"}}) {
    Config config = Config::parse(
        concat("model: {attention: ", attention, ", layers: 2, width: 64, heads: 2, kv_heads: 1, window: 20, ",
               "nsa: {span: 16, stride: 8, compression: ", compression, "}}"),
        "test");
    nn::Parameters parameters(device, 1);
    const models::CausalLm model(parameters, models::CausalLmConfig::read(config, 2048), 256);
    const at::Tensor tokens = at::randint(256, {2, 70}, at::dtype(at::kLong).device(device));
    const at::NoGradGuard no_gradients;
    const at::Tensor expected = model.logits(model.states(tokens, plain(2, 70), {}), {}).view({2, 70, -1});

    const ops::Autocast autocast({device.type(), at::kHalf, true});
    const nn::Pass pass{ops::Backend::cuda, at::kHalf};
    EXPECT_TRUE(close(model.logits(model.states(tokens, plain(2, 70), pass), pass).view_as(expected), expected, 1e-2));
    nn::KvCache cache = model.decoder().make_cache(2, 70, pass);
    for (int64_t position = 0; position < 70;) {
      const int64_t end = position + (position == 18 ? 41 : 1);
      const at::Tensor logits = model.logits(extend(model, tokens.slice(1, position, end), cache, pass), pass);
      EXPECT_TRUE(close(logits.view({2, end - position, -1}), expected.slice(1, position, end), 1e-2))
          << attention << " at " << position;
      position = end;
    }
  }
}

TEST_P(ModelKernels, RowsFromACacheOfAnyLengthsEqualTheFullPassAndShareTheirBeginnings) {
  for (const char* attention : {"full, head_size: 64", "nsa, nsa: {span: 16, stride: 8, selected: 3}",
                                "nsa, nsa: {span: 16, stride: 8, compression: mlp, choice: compressed}"}) {
    Config config = Config::parse(
        concat("model: {layers: 2, width: 64, heads: 2, kv_heads: 1, window: 20, attention: ", attention, "}"), "test");
    nn::Parameters parameters(device, 1);
    const models::CausalLm model(parameters, models::CausalLmConfig::read(config, 2048), 256);
    const at::NoGradGuard no_gradients;
    std::vector<int32_t> text(120);
    for (int32_t i = 0; i < 120; ++i) text[i] = i * i % 251;
    const std::span<const int32_t> all(text);
    const auto full = [&](std::span<const int32_t> tokens, int64_t last) {
      const ops::Autocast exact = ops::Autocast::off(device);
      const at::Tensor ids = at::tensor(at::ArrayRef(tokens.data(), tokens.size())).to(device);
      return model.states(ids, plain(1, ids.size(0)), {}).slice(0, -last);
    };
    for (const nn::Pass& pass : {nn::Pass{}, nn::Pass{ops::Backend::cuda, at::kHalf}}) {
      const ops::Autocast autocast({device.type(), pass.dtype, true});
      const double tolerance = pass.dtype == at::kHalf ? 1e-2 : 1e-4;
      models::SequenceCache cache(model, pass, 4, 100);
      EXPECT_TRUE(close(cache.fill({{3, all.first(70), 2}, {0, all.first(45), 5}, {1, all.subspan(7, 1), 1}}),
                        at::cat({full(all.first(70), 2), full(all.first(45), 5), full(all.subspan(7, 1), 1)}),
                        tolerance))
          << attention;
      EXPECT_EQ(cache.computed(), 70 + 5 + 1);
      EXPECT_TRUE(close(cache.fill({{3, all.first(90), 1}, {2, all.subspan(3, 23), 1}}),
                        at::cat({full(all.first(90), 1), full(all.subspan(3, 23), 1)}), tolerance))
          << attention;
      EXPECT_EQ(cache.computed(), 76 + 20 + 23);
      const at::Tensor states = cache.step(at::tensor({text[45], text[8], text[26], text[90]}).to(device),
                                           at::tensor({45, 1, 23, 90}).to(device));
      EXPECT_TRUE(close(states,
                        at::cat({full(all.first(46), 1), full(all.subspan(7, 2), 1), full(all.subspan(3, 24), 1),
                                 full(all.first(91), 1)}),
                        tolerance))
          << attention;
    }
  }
}

// A graph lets NSA's kernels overlap with those that write their inputs. Launched one by one, they hardly do.
TEST_P(ModelKernels, AGraphOfNsaDecodingGivesTheBitsOfSeparateLaunches) {
  if (emulated()) GTEST_SKIP() << "needs a GPU";
  constexpr int64_t kPrompt = 3000;
  constexpr int64_t kLength = kPrompt + 200;
  for (const char* choice : {"compressed", "keys"}) {
    Config config = Config::parse(
        concat("model: {attention: nsa, layers: 4, width: 768, heads: 12, kv_heads: 2, nsa: {choice: ", choice, "}}"),
        "test");
    nn::Parameters parameters(device, 1);
    const models::CausalLm model(parameters, models::CausalLmConfig::read(config, kLength), 256);
    const at::Tensor tokens = at::randint(256, {1, kLength}, at::dtype(at::kLong).device(device));
    const ops::Autocast autocast({device.type(), at::kBFloat16, true});
    const at::NoGradGuard no_gradients;
    const nn::Pass pass{ops::Backend::cuda, at::kBFloat16};
    const auto decode = [&](bool as_graph) {
      nn::KvCache cache = model.decoder().make_cache(1, kLength, pass);
      std::ignore = extend(model, tokens.slice(1, 0, kPrompt), cache, pass);
      const at::Tensor token = tokens.narrow(1, kPrompt, 1).clone();
      const at::Tensor state = extend(model, token, cache, pass);
      const auto step = [&] { state.copy_(extend(model, token, cache, pass)); };
      std::optional<gpu::Graph> graph;
      if (as_graph) graph.emplace(step);
      ops::Tensors states;
      for (const at::Tensor& next : tokens.slice(1, kPrompt + 1).split(1, 1)) {
        token.copy_(next);
        as_graph ? graph->replay() : step();
        states.push_back(state.clone());
      }
      return at::cat(states);
    };
    const at::Tensor expected = decode(false);
    EXPECT_TRUE(decode(true).equal(expected)) << choice;
  }
}

}  // namespace
}  // namespace keel::testing
