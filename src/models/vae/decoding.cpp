#include <ATen/ATen.h>

#include "chem/vocabulary.hpp"
#include "models/vae/model.hpp"
#include "platform/phase.hpp"

namespace keel::models {

at::Tensor FormulaDecoder::roll_out(const at::Tensor& tokens, const at::Tensor& replace, const nn::Memory& memory,
                                    const nn::Pass& pass) const {
  const platform::Phase phase("rollout");
  const at::NoGradGuard no_gradients;
  const nn::Pass inference = pass.inference();
  const std::optional<ops::RolloutBlocks> blocks =
      pass.backend == ops::Backend::reference ? std::nullopt : body_.rollout_blocks(memory);
  const std::optional<at::Tensor> chosen =
      blocks ? ops::roll_out({*blocks, tokens_, positions_, head_.weight().values(), chem::kVocabularySize}, tokens,
                             replace)
             : std::nullopt;
  if (!chosen) return roll_out_by_steps(tokens, replace, memory, inference);

  // Nothing can look into the kernel, so a forward hook or a check goes over its tokens again.
  if (pass.forward_hook || pass.backend == ops::Backend::checked) {
    const at::Tensor inputs = chosen->slice(1, 0, -1);
    const at::Tensor again =
        logits(inputs, at::arange(inputs.size(1), inputs.options()).expand_as(inputs), memory, inference);
    if (pass.backend == ops::Backend::checked) ops::check_rollout(*chosen, tokens, replace, again);
  }
  return *chosen;
}

at::Tensor FormulaDecoder::roll_out_by_steps(const at::Tensor& tokens, const at::Tensor& replace,
                                             const nn::Memory& memory, const nn::Pass& pass) const {
  nn::KvCache cache = body_.make_cache(tokens.size(0), tokens.size(1) - 1, pass);
  ops::Tensors chosen{tokens.select(1, 0)};
  for (int64_t next = 1; next < tokens.size(1); ++next) {
    const at::Tensor own = extend(chosen.back(), next - 1, cache, memory, pass).argmax(1);
    chosen.push_back(at::where(replace.select(1, next), own, tokens.select(1, next)));
  }
  return at::stack(chosen, 1);
}

void FormulaDecoder::decode(const at::Tensor& latent, const Chooser& choose, bool cached, const nn::Pass& pass) const {
  const int64_t rows = latent.size(0);
  const nn::Memory memory = project_memory(latent, pass);
  nn::KvCache cache = body_.make_cache(rows, config_.length(), pass);
  ops::Tensors tokens{at::full({rows}, chem::kBos, latent.options().dtype(at::kLong))};
  const auto next_logits = [&](int64_t last) {
    if (cached) return extend(tokens.back(), last, cache, memory, pass);
    const at::Tensor positions = at::arange(last + 1, tokens[0].options()).expand({rows, -1});
    return logits(at::stack(tokens, 1), positions, memory, pass).select(1, last);
  };
  for (int64_t last = 0; last < config_.length(); ++last) {
    const std::optional<at::Tensor> next = choose(next_logits(last));
    if (!next) return;
    tokens.push_back(*next);
  }
}

}  // namespace keel::models
