#include <ATen/ATen.h>

#include "keel/ops/phase.hpp"
#include "keel/tasks/formula_vae/model.hpp"

namespace keel::tasks::vae {

at::Tensor FormulaDecoder::roll_out(const at::Tensor& tokens, const at::Tensor& replace, const nn::Memory& memory,
                                    const nn::Pass& pass) const {
  const ops::Phase phase("rollout");
  const at::NoGradGuard no_gradients;
  const nn::Pass inference = pass.inference();
  nn::Cache cache = body_.make_cache(tokens.size(0), tokens.size(1) - 1, inference);
  ops::Tensors chosen{tokens.select(1, 0)};
  for (int64_t next = 1; next < tokens.size(1); ++next) {
    const at::Tensor x = pass.seen("decoder.embedding", at::embedding(tokens_, chosen.back()) + positions_[next - 1]);
    const at::Tensor own = predict(body_.extend(x, 1, cache, &memory, inference), inference).argmax(1);
    chosen.push_back(at::where(replace.select(1, next), own, tokens.select(1, next)));
  }
  return at::stack(chosen, 1);
}

}  // namespace keel::tasks::vae
