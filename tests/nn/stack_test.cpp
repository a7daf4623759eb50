#include "nn/stack.hpp"

#include "ops/sampling.hpp"
#include "support/tensors.hpp"

namespace keel::testing {
namespace {

/// Every kind of attention, and NSA with overlapping and unequal blocks, each gate function and each branch alone.
const std::vector<std::string> kAttentions = {
    "attention: full",
    "attention: window",
    "attention: nsa, nsa: {span: 8, stride: 4, block: 8, selected: 4}",
    "attention: nsa, nsa: {span: 6, stride: 2, block: 4, selected: 5, compression: mlp, gate: softmax}",
    "attention: nsa, nsa: {span: 4, stride: 4, block: 12, selected: 3, force: uniform}",
    "attention: nsa, nsa: {span: 8, stride: 4, block: 8, selected: 4, force: compressed}",
    "attention: nsa, nsa: {span: 8, stride: 4, block: 8, selected: 4, force: selected}",
    "attention: nsa, nsa: {span: 8, stride: 4, block: 8, selected: 4, force: window}",
    "attention: window | attention: nsa, nsa: {span: 8, stride: 4, block: 8, selected: 4}",
    "attention: nsa, nsa: {span: 8, stride: 4, block: 8, selected: 4, branches: selected}",
};

struct SmallDecoder {
  explicit SmallDecoder(const std::string& attention, bool recompute = false)
      : parameters(at::kCPU, 3, at::kDouble), decoder(parameters, "blocks", "norm", config_of(attention, recompute)) {}

  /// With a bar between two attentions, the blocks take turns, and have different bases of RoPE.
  static nn::StackConfig config_of(const std::string& attentions, bool recompute) {
    std::vector<nn::BlockSpec> pattern;
    std::istringstream in(attentions);
    for (std::string attention; std::getline(in, attention, '|');) {
      Config config =
          Config::parse("model: {kv_heads: 2, head_size: 6, value_size: 4, window: 5, " + attention + "}", "test");
      pattern.push_back(
          {nn::AttentionConfig::read(config, 12, {.heads = {.heads = 4}}), {pattern.empty() ? 100.0 : 7.0}});
    }
    return {.shape = {.layers = 2, .width = 12, .hidden = 16, .style = {nn::Activation::swiglu}},
            .specs = pattern,
            .spec_by_block = {0, pattern.size() - 1},
            .activations = recompute ? nn::Activations::recomputed : nn::Activations::kept};
  }

  /// Of [batch, length, width].
  at::Tensor operator()(const at::Tensor& x) const {
    return (*this)(x, ops::Documents::plain(x.size(0), x.size(1), at::kCPU));
  }
  at::Tensor operator()(const at::Tensor& x, const ops::Documents& documents) const {
    return decoder(x.flatten(0, 1), documents, nullptr, pass).view_as(x);
  }

  nn::Parameters parameters;
  nn::Stack decoder;
  nn::Pass pass{.dtype = at::kDouble};
};

TEST(Decoder, LaterTokensChangeNoEarlierOutput) {
  for (const std::string& attention : kAttentions) {
    const SmallDecoder model(attention);
    const at::Tensor x = random_doubles({2, 50, 12});
    const at::Tensor before = model(x);
    for (const int64_t t : {0, 6, 7, 8, 23, 24, 39, 48}) {
      const at::Tensor after = model(at::cat({x.slice(1, 0, t + 1), random_doubles({2, 49 - t, 12})}, 1));
      EXPECT_TRUE(after.slice(1, 0, t + 1).equal(before.slice(1, 0, t + 1))) << attention << " at " << t;
      EXPECT_FALSE(close(after.select(1, t + 1), before.select(1, t + 1), 1e-3));
    }
  }
}

TEST(Decoder, EachBlockFollowsItsOwnSpec) {
  const at::Tensor x = random_doubles({1, 30, 12});
  const at::Tensor other_start = at::cat({random_doubles({1, 1, 12}), x.slice(1, 1)}, 1);
  const auto sees_the_start = [&](const SmallDecoder& model) {
    return !model(x)[0][-1].equal(model(other_start)[0][-1]);
  };
  EXPECT_FALSE(sees_the_start(SmallDecoder("attention: window | attention: window")));
  EXPECT_TRUE(sees_the_start(SmallDecoder("attention: window | attention: full")));
  EXPECT_FALSE(close(SmallDecoder("attention: full | attention: full")(x), SmallDecoder("attention: full")(x), 1e-3));
}

TEST(Decoder, CachedOutputsEqualTheFullPassAtEveryPosition) {
  for (const std::string& attention : kAttentions) {
    const SmallDecoder model(attention);
    nn::KvCache cache = model.decoder.make_cache(2, 61, model.pass);
    for (const int64_t chunk : {1, 7, 61}) {  // The cache still holds the last round's tokens.
      const at::Tensor x = random_doubles({2, 61, 12});
      const at::Tensor expected = model(x);
      cache.set_length(0);
      for (int64_t first = 0; first < 61; first += chunk) {
        const at::Tensor part = x.slice(1, first, first + chunk);
        const at::Tensor out = model.decoder.extend(part.flatten(0, 1), part.size(1), cache, nullptr, model.pass);
        ASSERT_TRUE(close(out.view(part.sizes()), expected.slice(1, first, first + chunk), 1e-10))
            << attention << " at " << first << " by " << chunk;
      }
    }
    EXPECT_THAT(error_of([&] { std::ignore = cache.next(4); }), HasSubstr("do not fit"));
  }
}

TEST(Decoder, PackedDocumentsEqualTheSameDocumentsAlone) {
  const at::Tensor ends = at::tensor({3, 3, 110, 145, 57, 58, 145, 145}, at::kLong).view({2, 4});
  for (const std::string& attention : kAttentions) {
    const SmallDecoder model(attention);
    const at::Tensor x = random_doubles({2, 145, 12});
    const at::Tensor packed = model(x, ops::Documents::packed(ends, 145));
    for (const auto& [row, begin, end] :
         {std::array{0, 0, 3}, {0, 3, 110}, {0, 110, 145}, {1, 0, 57}, {1, 57, 58}, {1, 58, 145}}) {
      EXPECT_TRUE(close(packed[row].slice(0, begin, end), model(x[row].slice(0, begin, end).unsqueeze(0))[0], 1e-10))
          << attention << " from " << begin;
    }
  }
}

TEST(Decoder, GradientsMatchFiniteDifferencesWithAndWithoutCheckpointing) {
  at::manual_seed(1);
  for (const size_t kind : {1, 2, 3}) {
    const SmallDecoder model(kAttentions[kind], kind == 3);
    const at::Tensor x = random_doubles({1, 40, 12}).requires_grad_();
    ops::Tensors inputs = model.parameters.trainable_under("");
    inputs.push_back(x);
    expect_gradients_match_differences(inputs, [&] { return model(x); });
  }
}

TEST(Decoder, CheckpointingKeepsLessForTheBackwardPass) {
  const c10::Device cpu = platform::open_device("cpu");
  const auto kept = [&](bool recompute) {
    const SmallDecoder model(kAttentions[2], recompute);
    const int64_t before = platform::memory(cpu).allocated;
    const at::Tensor out = model(random_doubles({4, 100, 12}));
    return platform::memory(cpu).allocated - before;
  };
  EXPECT_LT(4 * kept(true), kept(false));
}

TEST(Decoder, GatesStartSmallAndRandomAndCanBeForced) {
  const auto gates_of = [](const std::string& attention) {
    SmallDecoder model(attention);
    std::vector<nn::GateReading> readings;
    model.pass.gates = &readings;
    model(random_doubles({1, 30, 12}));
    EXPECT_EQ(readings.size(), 2);
    return readings[0].gates;
  };
  const at::Tensor learned = gates_of(kAttentions[2]);
  EXPECT_LT((learned - 0.5).abs().max().item<double>(), 0.25);
  EXPECT_GT(learned.std().item<double>(), 1e-3);
  EXPECT_TRUE(close(gates_of(kAttentions[3]).sum(0), at::ones({30, 4}), 1e-12));
  EXPECT_TRUE(close(gates_of(kAttentions[4]), at::full({3, 30, 4}, 1.0 / 3), 1e-7));
  for (int64_t branch = 0; branch < 3; ++branch)
    EXPECT_TRUE(close(gates_of(kAttentions[5 + branch]).mean({1, 2}), at::eye(3)[branch], 0));
}

TEST(Sampling, FollowsTemperatureTopKAndTopP) {
  const at::Tensor logits = at::tensor({0.1, 0.5, 0.15, 0.25}).log().expand({1000, 4});
  const auto shares = [&](const ops::SamplingOptions& options) {
    return at::bincount(ops::sample(logits, (at::arange(1000) + 0.5) / 1000, options), {}, 4) / 1000.0;
  };
  EXPECT_TRUE(close(shares({}), at::tensor({0.1, 0.5, 0.15, 0.25}), 3e-3));
  EXPECT_TRUE(close(shares({.temperature = 0}), at::tensor({0, 1, 0, 0}), 0));
  EXPECT_TRUE(close(shares({.temperature = 0.5}), (2 * logits[0]).softmax(0), 3e-3));
  EXPECT_TRUE(close(shares({.top_k = 2}), at::tensor({0.0, 2.0, 0.0, 1.0}) / 3, 3e-3));
  EXPECT_TRUE(close(shares({.top_p = 0.8}), at::tensor({0.0, 0.5, 0.15, 0.25}) / 0.9, 3e-3));
}

}  // namespace
}  // namespace keel::testing
