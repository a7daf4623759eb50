#include "ops/sampling.hpp"

#include <ATen/ATen.h>

#include "kernels/sampling/sampling.hpp"
#include "ops/kernel_arguments.hpp"

namespace keel::ops {
namespace {

constexpr int64_t kQuickToSort = 4096;
constexpr int64_t kTokensInAPart = 512;

/// Within fp32's range.
double temperature_of(const SamplingOptions& options) { return std::clamp(options.temperature, 1e-30, 1e30); }

/// The first of `weights` [rows, count] at which their sum passes `share` [rows, 1] of the total, and the share of that
/// weight that was needed.
std::pair<at::Tensor, at::Tensor> reach(const at::Tensor& weights, const at::Tensor& share) {
  // Sums that were added in parallel need not rise, so a weight of 0 is ruled out by itself.
  const at::Tensor sums = weights.cumsum(1) * (weights > 0);
  const at::Tensor target = share.clamp(0, 1 - 0x1p-23) * sums.amax(1, true);
  const at::Tensor index = (sums > target).to(at::kByte).argmax(1, true);
  return {index, (target - sums.gather(1, index)) / weights.gather(1, index) + 1};
}

at::Tensor has_finite_top(const at::Tensor& logits) { return logits.amax(1).mul_(0) == 0; }  // 0 * infinity is NaN.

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

/// Rounding may move a draw to a neighbour, and equal logits may come in any order. So each token must lie between
/// those that sample() draws from slightly lower and higher numbers, where there are such numbers.
void check_draw(const Draw& drawn, const at::Tensor& logits, const at::Tensor& shares, const SamplingOptions& options) {
  const at::Tensor is_finite = has_finite_top(logits);
  const auto place_of = [&](const at::Tensor& tokens) {
    return options.temperature > 0 && options.top_k == 0 ? tokens : -logits.gather(1, tokens.unsqueeze(1)).squeeze(1);
  };
  at::Tensor is_wrong = drawn.is_finite != is_finite;
  for (const double slack : {-1e-3, 1e-3}) {
    SamplingOptions own = options;
    if (own.top_k > 0) own.top_p = std::max(own.top_p + slack, own.top_p / 2);
    const at::Tensor moved = (shares.defined() ? shares : at::full_like(is_finite, 0.5, at::kFloat)) + slack;
    const at::Tensor past = place_of(drawn.tokens) - place_of(sample(logits, moved.clamp(0, 1), own));
    is_wrong |= is_finite & (moved > 0) & (moved < 1) & (slack < 0 ? past < 0 : past > 0);
  }
  if (is_wrong.any().item<bool>())
    throw DeviceError("kernel check: draw_tokens on ", logits.sizes(), " differs from its reference in row ",
                      is_wrong.nonzero()[0].item<int64_t>());
}

}  // namespace

at::Tensor sample(const at::Tensor& logits, const at::Tensor& uniform, const SamplingOptions& options) {
  if (options.temperature == 0) return logits.argmax(1);
  const int64_t tokens = logits.size(1);
  const int64_t candidates = options.top_k > 0 ? std::min(options.top_k, tokens) : tokens;
  if (tokens > kQuickToSort && candidates == tokens && options.top_p >= 1)
    return sample_unsorted(logits, uniform, temperature_of(options));
  const auto [likeliest, order] = tokens > kQuickToSort && candidates < tokens
                                      ? logits.topk(candidates, 1)
                                      : logits.sort(/*stable=*/true, 1, /*descending=*/true);
  const at::Tensor sorted = likeliest.slice(1, 0, candidates).to(at::kFloat);
  const at::Tensor probabilities = ((sorted - sorted.slice(1, 0, 1)) / temperature_of(options)).softmax(1);
  const at::Tensor cumulative = probabilities.cumsum(1);
  const at::Tensor kept = at::where(cumulative - probabilities < options.top_p, cumulative, 0).amax(1, true);
  return order.gather(1, (cumulative < uniform.unsqueeze(1) * kept).sum(1, true)).squeeze(1);
}

Draw draw(const at::Tensor& logits, const at::Tensor& uniform, const SamplingOptions& options, Backend backend) {
  const bool is_greedy = options.temperature == 0;
  const int64_t top_k = is_greedy ? 1 : options.top_k;
  if (backend == Backend::reference || logits.size(1) <= kQuickToSort ||
      logits.size(1) > kernels::kMaxDrawnVocabulary || top_k > kernels::kMaxTopK || (top_k == 0 && options.top_p < 1))
    return {sample(logits, uniform, options), has_finite_top(logits)};
  const at::Tensor shares = is_greedy ? at::Tensor() : uniform.to(at::kFloat).contiguous();
  const at::Tensor rows = logits.stride(1) == 1 ? logits : logits.contiguous();
  const bool is_wide = rows.scalar_type() == at::kFloat;
  const double temperature = is_greedy ? 1 : temperature_of(options);
  Draw drawn{rows.new_empty({rows.size(0)}, at::kLong), rows.new_empty({rows.size(0)}, at::kBool)};
  kernels::draw_tokens({.element = is_wide ? kernels::Element::bf16 : element_of(rows.scalar_type()),
                        .rows = rows.size(0),
                        .vocabulary = as_int(rows.size(1)),
                        .stride = rows.stride(0),
                        .narrow_logits = is_wide ? nullptr : bits_of(rows),
                        .wide_logits = is_wide ? pointer<float>(rows) : nullptr,
                        .uniform = pointer<float>(shares),
                        .inverse_temperature = static_cast<float>(1 / temperature),
                        .top_k = as_int(top_k),
                        .top_p = static_cast<float>(options.top_p),
                        .tokens = pointer<int64_t>(drawn.tokens),
                        .is_finite = pointer<bool>(drawn.is_finite)},
                       stream_of(rows));
  if (backend == Backend::checked) check_draw(drawn, rows, shares, options);
  return drawn;
}

at::Tensor penalize_repeats(const at::Tensor& logits, const at::Tensor& earlier, double penalty) {
  const at::Tensor wide = logits.to(at::kFloat);
  const at::Tensor is_repeat = at::zeros(wide.sizes(), wide.options().dtype(at::kBool)).scatter_(1, earlier, true);
  return at::where(is_repeat, at::where(wide < 0, wide * penalty, wide / penalty), wide);
}

}  // namespace keel::ops
