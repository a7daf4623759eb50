#include "nn/sampling.hpp"

#include <ATen/ATen.h>

namespace keel::nn {
namespace {

constexpr int64_t kQuickToSort = 4096;
constexpr int64_t kTokensInAPart = 512;

/// The first of `weights` [rows, count] at which their sum passes `share` [rows, 1] of the total, and the share of that
/// weight that was needed.
std::pair<at::Tensor, at::Tensor> reach(const at::Tensor& weights, const at::Tensor& share) {
  // Sums that were added in parallel need not rise, so a weight of 0 is ruled out by itself.
  const at::Tensor sums = weights.cumsum(1) * (weights > 0);
  const at::Tensor target = share.clamp(0, 1 - 0x1p-23) * sums.amax(1, true);
  const at::Tensor index = (sums > target).to(at::kByte).argmax(1, true);
  return {index, (target - sums.gather(1, index)) / weights.gather(1, index) + 1};
}

/// From all tokens, in the order of their ids: first a part of them, and then a token in it.
at::Tensor sample_unsorted(const at::Tensor& logits, const at::Tensor& uniform, double temperature) {
  const at::Tensor scaled = temperature == 1 ? logits : (logits.to(at::kFloat) - logits.amax(1, true)) / temperature;
  const at::Tensor parts = at::constant_pad_nd(scaled, {0, -logits.size(1) & (kTokensInAPart - 1)}, -INFINITY)
                               .softmax(1, at::kFloat)
                               .unflatten(1, {-1, kTokensInAPart});
  const auto [part, share] = reach(parts.sum(2), uniform.unsqueeze(1));
  const at::Tensor within = parts.gather(1, part.unsqueeze(2).expand({-1, 1, kTokensInAPart})).squeeze(1);
  return reach(within, share).first.add(part, kTokensInAPart).squeeze(1).clamp_max(logits.size(1) - 1);
}

}  // namespace

at::Tensor sample(const at::Tensor& logits, const at::Tensor& uniform, const SamplingOptions& options) {
  if (options.temperature == 0) return logits.argmax(1);
  const int64_t tokens = logits.size(1);
  const int64_t candidates = options.top_k > 0 ? std::min(options.top_k, tokens) : tokens;
  if (tokens > kQuickToSort && candidates == tokens && options.top_p >= 1)
    return sample_unsorted(logits, uniform, std::max(options.temperature, 1e-30));
  const auto [likeliest, order] = tokens > kQuickToSort && candidates < tokens
                                      ? logits.topk(candidates, 1)
                                      : logits.sort(/*stable=*/true, 1, /*descending=*/true);
  const at::Tensor sorted = likeliest.slice(1, 0, candidates).to(at::kFloat);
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
