#include "ops/rollout.hpp"

#include "chem/vocabulary.hpp"
#include "kernels/fixture.hpp"
#include "kernels/rollout/rollout.hpp"
#include "models/vae/model.hpp"
#include "ops/autocast.hpp"

namespace keel::testing {
namespace {

struct RolloutCase {
  int64_t rows, length, layers, width, heads, hidden, window;
  c10::ScalarType dtype;
};

class RolloutKernel : public Kernels {
 protected:
  /// Every replaced token must be the fp32 reference's best after the tokens before it, up to rounding.
  void expect_greedy(const RolloutCase& sizes) const {
    models::VaeModelConfig config{.latent = 16, .memory_tokens = 5, .max_tokens = sizes.length - 1};
    const int64_t head = sizes.width / sizes.heads;
    config.decoder = {.shape = {sizes.layers, sizes.width, sizes.hidden}, .cross_attention = true};
    config.decoder.specs[0].attention.kind = nn::AttentionKind::window;
    config.decoder.specs[0].attention.heads = {sizes.heads, sizes.heads, head, head};
    config.decoder.specs[0].attention.sparse.window = sizes.window;
    nn::Parameters parameters(device, 1);
    const models::FormulaDecoder decoder(parameters, config);
    const at::NoGradGuard no_gradients;
    for (const nn::Parameter& weight : parameters.all()) {
      if (weight.name.ends_with("norm.weight")) weight.value.uniform_(0.5, 1.5);
    }
    const at::Tensor latent = at::randn({sizes.rows, 16}, device);
    const at::Tensor tokens =
        at::randint(chem::kVocabularySize, {sizes.rows, sizes.length + 1}, at::dtype(at::kLong).device(device));
    // The first row has a long run of given tokens, the second eight replace nothing, and the third eight only in their
    // first half.
    const at::Tensor replace = at::rand(tokens.sizes(), device) < 0.6;
    replace[0].zero_()[-1].fill_(true);
    replace.slice(0, 8, 16).zero_();
    replace.slice(0, 16, 24).slice(1, sizes.length / 2 + 1).zero_();
    int64_t passes = 0;
    const auto count_passes = [&](const std::string& module, const at::Tensor&) {
      passes += module == "decoder.embedding" ? 1 : 0;
    };
    const auto roll_out = [&] {
      const ops::Autocast autocast({device.type(), sizes.dtype, true});
      const nn::Pass pass{.backend = ops::Backend::cuda, .dtype = sizes.dtype, .forward_hook = count_passes};
      return decoder.roll_out(tokens, replace, decoder.project_memory(latent, pass), pass);
    };
    const at::Tensor chosen = roll_out();
    const bool has_kernel = kernels::takes_rollout({.rows = 1,
                                                    .steps = 1,
                                                    .layers = 1,
                                                    .width = 128,
                                                    .heads = 2,
                                                    .head_size = 64,
                                                    .hidden = 128,
                                                    .vocabulary = 8});
    EXPECT_EQ(passes, has_kernel && head <= 64 && sizes.rows <= 512 ? 1 : sizes.length);
    const at::Tensor inputs = chosen.slice(1, 0, -1);
    const at::Tensor logits = decoder.logits(inputs, at::arange(sizes.length, inputs.options()).expand_as(inputs),
                                             decoder.project_memory(latent, {}), {});
    EXPECT_NO_THROW(ops::check_rollout(chosen, tokens, replace, logits))
        << sizes.rows << " rows of width " << sizes.width;
    EXPECT_THAT(error_of<DeviceError>([&] { ops::check_rollout(tokens, tokens, replace, logits); }),
                HasSubstr("misses the best logit"));
    EXPECT_THAT(error_of<DeviceError>([&] {
                  ops::check_rollout(logits.argmax(2).flatten().slice(0, 0, 1).expand_as(tokens), tokens, replace,
                                     logits);
                }),
                HasSubstr("was to keep"));
    if (!emulated()) {
      EXPECT_TRUE(roll_out().equal(chosen));
    }
  }
};
KEEL_ON_KERNELS(RolloutKernel);

TEST_P(RolloutKernel, ChoosesTheGreedyTokens) {
  for (const RolloutCase& one : sizes<RolloutCase>({{3, 11, 2, 128, 4, 384, 4, at::kHalf},
                                                    {19, 4, 1, 128, 2, 128, 9, at::kBFloat16},
                                                    {5, 3, 1, 384, 6, 384, 9, at::kHalf}},
                                                   {{32, 50, 6, 512, 8, 2048, 32, at::kHalf},
                                                    {512, 40, 4, 256, 4, 1024, 32, at::kHalf},
                                                    {100, 40, 2, 384, 12, 1536, 99, at::kHalf},
                                                    {2000, 9, 1, 512, 8, 512, 99, at::kHalf},
                                                    {9, 20, 2, 256, 2, 512, 7, at::kHalf}})) {
    expect_greedy(one);
  }
}

}  // namespace
}  // namespace keel::testing
