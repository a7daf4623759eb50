#include "distributed/gradients.hpp"
#include "guards/amp.hpp"
#include "kernels/fixture.hpp"
#include "kernels/packed_gates.hpp"
#include "models/transformer/causal_lm.hpp"
#include "ops/autocast.hpp"
#include "ops/autograd.hpp"
#include "optim/optimizer.hpp"
#include "precision/fp8_scales.hpp"

namespace keel::testing {
namespace {

class Fp8Kernels : public Kernels {};
KEEL_ON_KERNELS(Fp8Kernels);

void expect_same_bytes(const ops::Operand& found, const ops::Operand& expected, const ops::Forms& forms) {
  EXPECT_TRUE(!forms.wide || found.wide.equal(expected.wide));
  EXPECT_TRUE(!forms.rows || found.rows.view(at::kByte).equal(expected.rows.view(at::kByte)));
  EXPECT_TRUE(!forms.columns || found.columns.view(at::kByte).equal(expected.columns.view(at::kByte)));
  EXPECT_TRUE(found.scale.equal(expected.scale));
}

TEST_P(Fp8Kernels, QuantizingRoundsAndSaturatesAsTheReferenceDoes) {
  const at::TensorOptions floats = at::dtype(at::kFloat).device(device);
  for (const auto& [rows, columns] : sizes<std::pair<int, int>>({{16, 16}, {80, 208}}, {{4112, 3072}})) {
    for (const auto& [is_gradient, limit] : {std::pair{false, 0.0}, {false, 2.0}, {true, 0.0}, {true, -1.0}}) {
      const at::Tensor x = at::randn({rows, columns}, floats.dtype(at::kBFloat16));
      const ops::Fp8Range range{limit < 0 ? at::Tensor() : at::full({}, limit, floats), at::zeros({}, floats)};
      const ops::Forms forms{true, true, true, range, is_gradient};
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

TEST_P(Fp8Kernels, AGatedActivationAndItsGradientAreWrittenInFp8AndMeasured) {
  const at::TensorOptions narrow = at::dtype(at::kBFloat16).device(device);
  for (const auto& [rows, width] : sizes<std::pair<int, int>>({{16, 16}, {144, 80}}, {{4112, 3072}})) {
    for (const auto& [gating, limit] : {std::pair{ops::Gating::swiglu, at::Tensor()},
                                        {ops::Gating::geglu, at::Tensor()},
                                        {ops::Gating::swiglu, at::zeros({}, device)},
                                        {ops::Gating::geglu, at::full({}, 99.0, device)}}) {
      const at::Tensor x = rounded_in_blocks(at::randn({rows, int64_t{2} * width}, narrow));
      const at::Tensor packed = ops::allocate_packed(x, x.size(1));
      const at::Tensor d_gated = at::randn({rows, width}, narrow);
      const at::Tensor amax = at::zeros({2}, device);
      const ops::Forms forward{true, true, false, {{}, amax[0]}};
      const ops::Forms again{true, false, true, {{}, amax[0]}, false, true};
      const ops::Forms backward{true, true, true, {limit, amax[1]}, true};
      const ops::Operand activation = ops::operand(x, gating, forward, ops::Backend::cuda, packed);
      const auto [gradient, repeated] = ops::gated_operands(packed, gating, d_gated.clone(), backward, again);
      EXPECT_TRUE(amax.equal(at::stack({activation.wide.abs().max(), gradient.wide.abs().max()}).to(at::kFloat)));
      EXPECT_TRUE(close(activation.wide, ops::gated(x, gating, ops::Backend::cuda), 1e-3));
      EXPECT_TRUE(close(repeated.wide, activation.wide, 1e-3));
      EXPECT_TRUE(close(gradient.wide, ops::gated_backward(x.clone(), gating, d_gated, {}), 1e-3));
      for (const auto& [found, forms] : {std::pair{activation, forward}, {repeated, again}, {gradient, backward}})
        expect_same_bytes(found, ops::operand(found.wide, ops::Gating::none, forms, ops::Backend::reference), forms);
      expect_same_bytes(ops::completed({gradient.wide, gradient.rows, {}, gradient.scale.clone()}, backward), gradient,
                        backward);
    }
  }
}

TEST_P(Fp8Kernels, PackedGatesKeepSevenBitsOfTheLargestAmongEightAtAnyMagnitude) {
  const at::Tensor x = at::randn({48, 160}, at::dtype(at::kBFloat16).device(device));
  x.mul_(at::logspace(-30, 15, 48, 10, x.options()).unsqueeze(1));
  x.select(1, 3).mul_(1000);
  x[0].zero_();
  x[1].slice(0, 0, 16).copy_(at::tensor({255, 254, -255, -254}).repeat_interleave(4));
  x[1].slice(0, 16, 32).copy_(at::tensor({254, -254}).repeat_interleave(8));
  const at::Tensor packed = ops::allocate_packed(x, 160);
  const ops::Forms forms{.rows = true, .range = {at::ones({}, device), at::zeros({}, device)}};
  ops::operand(x, ops::Gating::swiglu, forms, ops::Backend::cuda, packed);
  EXPECT_TRUE(unpacked(packed).equal(rounded_in_blocks(x)));
  const at::Tensor errors = (unpacked(packed).to(at::kDouble) - x).abs().unflatten(1, {-1, 8});
  EXPECT_TRUE((127 * errors <= x.abs().unflatten(1, {-1, 8}).amax(2, true)).all().item<bool>());

  x[20][100].fill_(INFINITY);
  ops::operand(x, ops::Gating::swiglu, forms, ops::Backend::cuda, packed);
  const ops::Operand gradient = ops::gated_operands(packed, ops::Gating::swiglu, at::ones({48, 80}, x.options()),
                                                    {false, true, false, forms.range, true}, {})
                                    .first;
  EXPECT_TRUE(gradient.rows.to(at::kFloat)[20][20].isnan().item<bool>());
}

void expect_current_copy(const nn::Weight& weight) {
  const at::Tensor values = weight.stored().detach().to(at::kBFloat16);
  const ops::Forms forms{false, true, true, {.amax = at::zeros({}, values.device()), .step = weight.copy().step}};
  expect_same_bytes(weight.copy(), ops::operand(values, ops::Gating::none, forms, ops::Backend::reference), forms);
}

TEST_P(Fp8Kernels, AWeightsCopyFollowsFromItsValuesAloneAfterAnyStep) {
  for (const optim::Algorithm algorithm : {optim::Algorithm::adamw, optim::Algorithm::muon}) {
    const auto trained = [&](bool in_fp8) {
      nn::Parameters parameters(device, 1);
      parameters.add("plain", {5, 7}, {0, 1}, nn::Kind::matrix);
      parameters.add_matrix("zeros", {16, 16}, {}, nn::Kind::matrix, true, true);
      for (const auto& [rows, width] : sizes<std::pair<int, int>>({{48, 272}, {1072, 16}}, {{4112, 3088}}))
        parameters.add_matrix(concat(rows), {rows, width}, {0, 1}, nn::Kind::matrix, true, true);
      for (int i = 0; i < (algorithm == optim::Algorithm::adamw ? 64 : 0); ++i)
        parameters.add_matrix(concat("small", i), {16, 32}, {0, 0.1 * i}, nn::Kind::matrix, true, true);
      const std::vector<nn::Weight*> weights = in_fp8 ? nn::weights_of(parameters.all()) : std::vector<nn::Weight*>();
      optim::Optimizer optimizer(parameters.trainable(), {.algorithm = algorithm}, device, ops::Backend::cuda);
      for (nn::Weight* weight : weights) weight->copy_in_fp8(optimizer.count());
      nn::Weight::refresh_copies(weights);
      const at::Tensor one = at::ones({}, device);
      platform::seed(device, 1);
      // The powers of two stay, the step is rejected, they rise with gradients in bf16, and one falls.
      for (const double lr : {1e-3, double{NAN}, 7.0, -1.0}) {
        ops::Tensors gradients;
        for (const at::Tensor& value : parameters.trainable_under("")) gradients.push_back(at::randn_like(value));
        for (size_t i = 1; i < gradients.size() && lr > 1; ++i)
          gradients[i] = gradients[i].to(at::kBFloat16).to(in_fp8 ? at::kBFloat16 : at::kFloat);
        if (lr < 0) parameters.all().back().value.detach().div_(100);
        optimizer.step(gradients, one, one, one * lr, (one * lr).isnan());
        for (const nn::Weight* weight : weights) expect_current_copy(*weight);
      }
      return parameters.state_dict();
    };
    const nn::TensorMap expected = trained(false);
    for (const auto& [name, tensor] : trained(true)) EXPECT_TRUE(close(tensor, expected.at(name), 1e-6)) << name;
  }
}

TEST_P(Fp8Kernels, AWeightsRoundingErrorAveragesOutOverTheSteps) {
  const at::Tensor weight = at::randn({32, 48}, at::dtype(at::kBFloat16).device(device));
  ops::Tensors rounded;
  for (int step = 1000; step < 1040; ++step) {
    const ops::Forms forms{
        .rows = true,
        .range = {.amax = at::zeros({}, device), .step = at::full({}, step, at::dtype(at::kLong).device(device))}};
    const ops::Operand own = ops::operand(weight, ops::Gating::none, forms, ops::Backend::cuda);
    expect_same_bytes(own, ops::operand(weight, ops::Gating::none, forms, ops::Backend::reference), forms);
    EXPECT_TRUE(close(rounded.emplace_back(own.rows.to(at::kFloat) * own.scale), weight, 0.03));
  }
  EXPECT_TRUE(close(at::stack(rounded).mean(0), weight, 0.005));
}

TEST_P(Fp8Kernels, AStaleCopyIsNamedAndOtherPassesReadTheExactWeight) {
  nn::Parameters parameters(device, 1);
  const auto weight = parameters.add_matrix("map", {32, 48}, {0, 1}, nn::Kind::matrix, true, true);
  weight->copy_in_fp8(at::full({}, 3, at::dtype(at::kLong).device(device)));
  nn::Weight::refresh_copies({weight.get()});
  const auto events = [&] {
    nn::TensorMap state;
    guards::Checks checks(device, state, ops::Backend::cuda);
    guards::check_copies(checks, {}, parameters.all());
    return events_of(checks);
  };
  EXPECT_TRUE(events().empty());
  weight->stored().variable_data().mul_(1.01);  // It has a version of its own.
  ASSERT_EQ(events().size(), 1);
  EXPECT_TRUE(events()[0].message.starts_with("the optimizer's FP8 copy of map is older"));
  const ops::Autocast autocast({device.type(), at::kBFloat16, true});
  EXPECT_TRUE(weight->read({ops::Backend::cuda, at::kBFloat16}).equal(weight->stored().to(at::kBFloat16)));
}

TEST_P(Fp8Kernels, RowsThatAreHandedOverGiveTheBitsOfASeparateConversion) {
  if (lacks_fp8()) GTEST_SKIP() << "needs FP8";
  const platform::NumericMode poisoned(false, true);
  for (const char* rest : {"family: qwen3}", "family: qwen2}", "family: gpt2}", "family: gemma3}",
                           "family: qwen3}, lora: {rank: 8}", "family: llama}, lora: {rank: 8, dropout: 0.1}"}) {
    Config config = Config::parse(
        concat("{model: {attention: window, layers: 2, width: 64, heads: 2, feed_forward: 80, ", rest, "}"), "test");
    const auto shape = models::CausalLmConfig::read(config, 24);
    nn::Parameters parameters(device, 1);
    if (shape.lora.rank > 0) parameters.use_lora(shape.lora, at::kBFloat16);
    const models::CausalLm model(parameters, shape, 250);
    const ops::Tensors trained = parameters.trainable_under("");
    for (const at::Tensor& weight : trained) weight.detach().normal_(0, 0.3);
    const at::Tensor tokens = at::randint(250, {2, 24}, at::dtype(at::kLong).device(device));
    // The first step has no limits, and the second has those that the first has left.
    const auto two_steps = [&](bool hands_over, nn::Activations way, bool forward_only) {
      platform::seed(device, 1);
      const ops::AnomalyDetection watched(!hands_over);
      nn::TensorMap state;
      ops::Tensors results;
      for (int step = 0; step < 2; ++step) {
        guards::Checks checks(device, state);
        const precision::Fp8Scales scales(checks, parameters.all(), {}, forward_only);
        const ops::Autocast autocast({device.type(), at::kBFloat16, true});
        const at::Tensor states =
            model.states(tokens, plain(2, 24),
                         {.backend = ops::Backend::cuda, .dtype = at::kBFloat16, .training = true, .activations = way});
        for (const at::Tensor& gradient : ops::gradients({states}, trained, {states.detach().flip(0)})) {
          if (gradient.defined()) results.push_back(gradient);
        }
        scales.check(checks, {}, [](const at::Tensor&) {});
        checks.commit(tokens[0][0] < 0, tokens[0][0] < 0);
        results.push_back(state.at("fp8_amax_history").clone());
      }
      return results;
    };
    using enum nn::Activations;
    for (const auto& [way, forward_only] : {std::pair{kept, false}, {recomputed, false}, {kept, true}}) {
      const ops::Tensors expected = two_steps(false, way, forward_only);
      const ops::Tensors found = two_steps(true, way, forward_only);
      for (size_t i = 0; i < found.size(); ++i) EXPECT_TRUE(found[i].equal(expected[i])) << rest << " " << i;
    }
  }
}

TEST_P(Fp8Kernels, AGradientStaysInBf16UnlessMicroBatchesAreSummed) {
  if (lacks_fp8()) GTEST_SKIP() << "needs FP8";
  nn::Parameters parameters(device, 1);
  const nn::Linear map(parameters, "map", 32, 32, {.bias = true, .adapted_parts = {32}});
  map.weight().copy_in_fp8({});
  distributed::Gradients owner(distributed::ProcessGroup::alone(), parameters.all(), {parameters.all(), 1 << 20}, true);
  const at::Tensor x = at::randn({48, 32}, at::dtype(at::kBFloat16).device(device));
  const auto gradients = [&](int micro_batches, int uses, bool is_recomputed) {
    const at::Tensor amax = at::zeros({3}, device);
    map.weight().fp8 = {{at::full({}, 32.0, device), amax[0]}, {{}, amax[1]}, {at::full({}, 64.0, device), amax[2]}};
    const auto forward = [&](ops::Tensors y) {
      const ops::Autocast autocast({device.type(), at::kBFloat16, true});
      for (int i = 0; i < uses; ++i) y[0] = map(y[0], {ops::Backend::cuda, at::kBFloat16, true});
      return y;
    };
    for (int i = 0; i < micro_batches; ++i) {
      const ops::Tensors y =
          is_recomputed ? ops::checkpoint(forward, {x}, parameters.trainable_under(""), {}) : forward({x});
      const at::Tensor loss = (ops::upcast(y[0]) * x).sum();
      EXPECT_TRUE(owner.backward(loss, at::ones_like(loss), i == 0, i + 1 == micro_batches)[0].defined());
    }
    return owner.finish().gradients;
  };
  for (const auto& [uses, is_recomputed] : {std::pair{1, false}, {2, false}, {1, true}}) {
    const ops::Tensors once = gradients(1, uses, is_recomputed);
    const ops::Tensors twice = gradients(2, uses, is_recomputed);
    EXPECT_EQ(once[0].scalar_type(), at::kBFloat16);
    EXPECT_EQ(twice[0].scalar_type(), at::kFloat);
    for (size_t i = 0; i < 2; ++i) EXPECT_TRUE(close(2 * once[i], twice[i], 0x1p-8)) << uses << is_recomputed << i;
  }
}

TEST_P(Fp8Kernels, AGradientThatWasHandedOverCannotBeAddedTo) {
  const at::Tensor matrix = at::zeros({16, 16}, at::dtype(at::kBFloat16).device(device));
  const ops::Forms forms{.rows = true,
                         .range = {at::ones({}, device), at::zeros({}, device), std::make_shared<ops::Operand>()}};
  std::ignore = ops::hand_over(matrix, forms);
  EXPECT_THROW(ops::operand(matrix + 1, ops::Gating::none, forms, ops::Backend::cuda), std::logic_error);
}

TEST_P(Fp8Kernels, Fp8ProductsAddToAGradientAndToAnAdaptersTerm) {
  if (lacks_fp8()) GTEST_SKIP() << "needs FP8";
  const auto random = [&](int64_t rows, int64_t columns) {
    return at::randn({rows, columns}, at::dtype(at::kBFloat16).device(device));
  };
  const at::Tensor amax = at::zeros({3}, device);
  const auto products = ops::fp8_products(
      {random(272, 144)}, {{{}, amax[0]}, {{}, amax[1]}, {at::zeros({}, device), amax[2]}}, ops::Backend::cuda);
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

TEST_P(Fp8Kernels, Fp8ProductsAreNearTheExactOnes) {
  if (lacks_fp8()) GTEST_SKIP() << "needs FP8";
  const at::TensorOptions floats = at::dtype(at::kFloat).device(device);
  bool forward_only = true;
  const auto map = [&](const at::Tensor& weight, const at::Tensor& bias, ops::Backend backend) {
    const at::Tensor amax = at::zeros({3}, floats);
    return ops::LinearMap{weight,
                          bias,
                          {},
                          ops::fp8_products({weight.detach().to(at::kBFloat16)},
                                            {{{}, amax[0]}, {{}, amax[1]}, {{}, amax[2]}, forward_only}, backend)};
  };
  const auto on = [&](ops::Backend backend) {
    return [&, backend](const ops::Tensors& x) {
      return ops::Tensors{ops::linear(x[0], map(x[1], x[2], backend), backend)};
    };
  };
  ops::Tensors inputs{at::randn({96, 48}, floats.dtype(at::kBFloat16)), at::randn({64, 48}, floats) / 7,
                      at::randn({64}, floats)};
  const auto exact = [](const ops::Tensors& x) { return ops::Tensors{at::linear(x[0], x[1], x[2])}; };
  // E4M3 keeps four significant bits, and the gradients' E5M2 three.
  for (const bool only : {true, false}) {
    forward_only = only;
    EXPECT_LT(ops::compare(inputs, on(ops::Backend::cuda), on(ops::Backend::reference)).error, ops::kKernelTolerance);
    EXPECT_LT(ops::compare(inputs, on(ops::Backend::cuda), exact).error, forward_only ? 0.05 : 0.08);
  }

  inputs.push_back(at::randn({16, 32}, floats) / 6);
  const auto gated = [&](bool at_once) {
    return [&, at_once](const ops::Tensors& x) {
      constexpr ops::Backend kCuda = ops::Backend::cuda;
      const ops::LinearMap up = map(x[1], x[2], kCuda);
      const ops::LinearMap down = map(x[3], {}, kCuda);
      if (at_once) return ops::Tensors{ops::gated_linears(x[0], up, ops::Gating::swiglu, down, kCuda)};
      const auto rest = [&](const at::Tensor& y) {
        return ops::linear(ops::gated(y, ops::Gating::swiglu, kCuda), map(x[3], {}, kCuda), kCuda);
      };
      const at::Tensor y = ops::linear(x[0], up, kCuda);
      // The value is that of the exact gates, and the gradient that of the packed ones.
      const at::Tensor kept = rest(forward_only ? y : rounded_in_blocks(y) + (y - y.detach()));
      return ops::Tensors{rest(y).detach() + (kept - kept.detach())};
    };
  };
  for (const bool only : {true, false}) {
    forward_only = only;
    EXPECT_LT(ops::compare(inputs, gated(true), gated(false)).error, ops::kKernelTolerance);
  }
}

}  // namespace
}  // namespace keel::testing
