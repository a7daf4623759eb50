#include "nn/sampling.hpp"

#include <ATen/ATen.h>

namespace keel::nn {

at::Tensor sample(const at::Tensor& logits, const at::Tensor& uniform, const SamplingOptions& options) {
  if (options.temperature == 0) return logits.argmax(1);
  auto [sorted, order] = logits.to(at::kFloat).sort(/*stable=*/true, 1, /*descending=*/true);
  if (options.top_k > 0) sorted = sorted.slice(1, 0, options.top_k);
  const at::Tensor probabilities = ((sorted - sorted.slice(1, 0, 1)) / std::max(options.temperature, 1e-30)).softmax(1);
  const at::Tensor cumulative = probabilities.cumsum(1);
  const at::Tensor kept = at::where(cumulative - probabilities < options.top_p, cumulative, 0).amax(1, true);
  return order.gather(1, (cumulative < uniform.unsqueeze(1) * kept).sum(1, true)).squeeze(1);
}

at::Tensor penalize_repeats(const at::Tensor& logits, const at::Tensor& earlier, double penalty) {
  const at::Tensor wide = logits.to(at::kFloat);
  const at::Tensor is_repeat = at::zeros(wide.sizes(), wide.options().dtype(at::kBool)).scatter_(1, earlier, true);
  return at::where(is_repeat, at::where(wide < 0, wide * penalty, wide / penalty), wide);
}

}  // namespace keel::nn
