#include "kernels/fixture.hpp"
#include "models/transformer/causal_lm.hpp"
#include "ops/autocast.hpp"
#include "ops/autograd.hpp"
#include "ops/fused_products.hpp"
#include "precision/fp8_scales.hpp"

namespace keel::testing {
namespace {

/// Whole models on so many tokens that the projection, the gated product and the head all take their epilogues.
class FusedModels : public Kernels {
 protected:
  static constexpr int64_t kLength = 64;
  static constexpr int64_t kVocabulary = 301;

  void SetUp() override {
    Kernels::SetUp();
    if (!IsSkipped() && !ops::fuses_product(rows * kLength, kVocabulary, {})) GTEST_SKIP() << "needs Hopper";
  }

  /// Compares the loss and every gradient with those of the reference in fp32. `rest` ends the config's model section.
  void expect_the_reference(const std::string& rest, bool in_fp8, bool forward_only = false) {
    Config config = Config::parse(
        concat("{model: {layers: 1, width: 64, heads: 4, kv_heads: 1, head_size: 64, feed_forward: 144, ", rest, "}"),
        "test");
    const auto shape = models::CausalLmConfig::read(config, kLength);
    const at::Tensor tokens = at::randint(kVocabulary, {rows, kLength}, at::dtype(at::kLong).device(device));
    nn::Parameters parameters(device, 1);
    nn::Parameters in_fp32(device, 1);
    if (shape.lora.rank > 0) {
      parameters.use_lora(shape.lora, at::kBFloat16);
      in_fp32.use_lora(shape.lora, at::kFloat);
    }
    const models::CausalLm model(parameters, shape, kVocabulary);
    const models::CausalLm reference(in_fp32, shape, kVocabulary);
    const std::vector<nn::Parameter> trained = parameters.trainable();
    for (const nn::Parameter& weight : trained) weight.value.detach().add_(at::randn_like(weight.value), 0.05);
    for (const auto& [name, value] : in_fp32.state_dict()) value.detach().copy_(parameters.state_dict()[name].detach());
    for (const auto& [name, value] : in_fp32.base()) value.copy_(parameters.base()[name]);
    const ops::Tensors expected = gradients_and_loss(reference, in_fp32, tokens, {});

    nn::Pass pass{ops::Backend::cuda, at::kBFloat16, true};
    nn::TensorMap state;
    guards::Checks checks(device, state);
    std::optional<precision::Fp8Scales> scales;
    if (in_fp8) {
      if (!forward_only) pass.fp8_head_step = tokens[0][0];
      scales.emplace(checks, parameters.all(), tokens[0][0], forward_only);
    }
    const platform::NumericMode poisoned(false, true);
    const ops::Tensors actual = gradients_and_loss(model, parameters, tokens, pass);
    EXPECT_TRUE(close(actual.back(), expected.back(), 2e-3)) << rest;
    for (size_t i = 0; i < trained.size(); ++i)
      EXPECT_TRUE(close(actual[i], expected[i], in_fp8 ? 0.25 : 3e-2)) << rest << " " << trained[i].name;
  }

  ops::Tensors gradients_and_loss(const models::CausalLm& model, const nn::Parameters& parameters,
                                  const at::Tensor& tokens, nn::Pass pass) {
    gpu::SideStream beside(device);
    pass.beside = &beside;
    const ops::Autocast autocast({device.type(), pass.dtype, true});
    const at::Tensor loss =
        model.summed_loss(model.states(tokens, plain(rows, kLength), pass), tokens.flip(1), tokens % 5 > 0, pass);
    ops::Tensors all = ops::gradients({loss}, parameters.trainable_under(""), {at::ones_like(loss)});
    all.push_back(loss);
    return all;
  }

  int64_t rows = emulated() ? 14 : 320;
};
KEEL_ON_KERNELS(FusedModels);

TEST_P(FusedModels, EachFamilyEqualsTheReference) {
  for (const char* family : {"llama", "qwen2", "qwen3", "gemma3"})
    expect_the_reference(concat("attention: window, family: ", family, "}"), false);
}

TEST_P(FusedModels, NsaEqualsTheReference) { expect_the_reference("attention: nsa, family: qwen3}", false); }

TEST_P(FusedModels, WaysToSaveMemoryEqualTheReference) {
  for (const char* way : {"train: {activation_checkpointing: true}", "train: {offload: true}",
                          "lora: {rank: 8, tokens: [7, 3]}", "lora: {rank: 8, base: nf4}"})
    expect_the_reference(concat("attention: window, family: qwen3}, ", way), false);
}

TEST_P(FusedModels, AdaptersOfAnyRankEqualTheReference) {
  for (const char* lora : {"{rank: 3, targets: [q_proj, v_proj]}, train: {activation_checkpointing: true}",
                           "{rank: 32}", "{rank: 72, targets: [q_proj, v_proj, up_proj]}"}) {
    for (const bool in_fp8 : {false, true})
      expect_the_reference(concat("attention: window, family: qwen3}, lora: ", lora), in_fp8);
  }
}

TEST_P(FusedModels, Fp8IsWithinItsRoundingOfTheReference) {
  for (const char* rest :
       {"family: llama}", "family: qwen3}, train: {activation_checkpointing: true}", "family: qwen3}, lora: {rank: 8}",
        "family: qwen3}, lora: {rank: 8}, train: {activation_checkpointing: true}"})
    expect_the_reference(concat("attention: window, ", rest), true);
  expect_the_reference("attention: window, family: qwen3}", true, true);
}

// There is no head here, whose logits could hide the blocks' peak.
TEST_P(FusedModels, Fp8NeedsNoMoreMemoryThanBf16) {
  if (emulated()) GTEST_SKIP() << "the CPU multiplies FP8 through copies in fp32";
  const int64_t count = 2 * rows;
  const at::Tensor tokens = at::randint(kVocabulary, {count, kLength}, at::dtype(at::kLong).device(device));
  const auto peak = [&](const char* lora, nn::Activations way, bool in_fp8) {
    Config config = Config::parse(
        concat("{model: {attention: window, layers: 4, width: 512, heads: 8, feed_forward: 1536}", lora, "}"), "test");
    const auto shape = models::CausalLmConfig::read(config, kLength);
    nn::Parameters parameters(device, 1);
    if (shape.lora.rank > 0) parameters.use_lora(shape.lora, at::kBFloat16);
    const models::CausalLm model(parameters, shape, kVocabulary);
    nn::TensorMap state;
    guards::Checks checks(device, state);
    std::optional<precision::Fp8Scales> scales;
    if (in_fp8) scales.emplace(checks, parameters.all(), at::Tensor(), false);
    const auto step = [&] {
      const ops::Autocast autocast({device.type(), at::kBFloat16, true});
      const at::Tensor states =
          model.states(tokens, plain(count, kLength),
                       {.backend = ops::Backend::cuda, .dtype = at::kBFloat16, .training = true, .activations = way});
      ops::gradients({states}, parameters.trainable_under(""), {states.detach()});
    };
    step();  // It allocates the weights' copies and the workspaces.
    const int64_t before = platform::memory(device).allocated;
    platform::reset_peak_memory(device);
    step();
    return platform::memory(device).peak - before;
  };
  using enum nn::Activations;
  constexpr const char* kLora = ", lora: {rank: 8}";
  EXPECT_LT(peak("", kept, true), peak("", kept, false));
  EXPECT_LT(peak("", recomputed, true), peak("", recomputed, false));
  EXPECT_LT(peak(kLora, kept, true), peak(kLora, kept, false));
  // There the gates' gradient is held in both formats, while that of their input is formed.
  const int64_t one_blocks_input = count * kLength * 512 * 4;
  EXPECT_LE(peak(kLora, recomputed, true), peak(kLora, recomputed, false) + one_blocks_input);
}

}  // namespace
}  // namespace keel::testing
