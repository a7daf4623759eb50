#include "kernels/fixture.hpp"
#include "models/transformer/causal_lm.hpp"
#include "models/transformer/sequence_cache.hpp"
#include "ops/autocast.hpp"

namespace keel::testing {
namespace {

at::Tensor extend(const models::CausalLm& model, const at::Tensor& tokens, nn::KvCache& cache, const nn::Pass& pass) {
  at::Tensor states = model.states(tokens, cache.next(tokens.size(1)), pass, &cache);
  cache.advance(tokens.size(1));
  return states;
}

class DecodingKernels : public Kernels {};
KEEL_ON_KERNELS(DecodingKernels);

TEST_P(DecodingKernels, EachFamilyDecodesOneRowAsTheReferenceComputesIt) {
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

TEST_P(DecodingKernels, CachedLogitsEqualTheFullPassAndTheReference) {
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

TEST_P(DecodingKernels, RowsFromACacheOfAnyLengthsEqualTheFullPassAndShareTheirBeginnings) {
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
TEST_P(DecodingKernels, AGraphOfNsaDecodingGivesTheBitsOfSeparateLaunches) {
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
