// A thread block takes a formula, and each of its warps a few of the terms: the tokens, and the four of the latent.

#include "kernels/common/values.cuh"
#include "kernels/vae/vae_loss.hpp"

namespace keel::kernels {
namespace {

constexpr int kLossWarps = 32;

/// One warp's terms of one row. A term that does not count adds nothing, whatever its values are.
template <Element E>
class VaeTerms {
 public:
  KEEL_DEVICE explicit VaeTerms(const VaeLoss& p) : p_(p), row_(block_index()), is_real_(p.counted[row_ * p.length]) {}

  KEEL_DEVICE void token(int position) {
    const int64_t at = row_ * p_.length + position;
    const int64_t label = p_.labels[at];
    const uint16_t* logits = p_.logits.values + at * p_.logit_stride;
    const bool counts = p_.counted[at];
    const Softmax softmax = softmax_of(logits, p_.logits.width);
    float loss = 0;
    for (int i = lane_index(); i < p_.logits.width; i += 32) {
      const float log_probability = softmax.log_probability(logits[i]);
      if (i == label) loss = -log_probability;
      write(p_.logits, at, i, counts, per_row(p_.formula_weight) * (expf(log_probability) - (i == label ? 1 : 0)));
    }
    if (!counts) return;
    add(kFormulaLoss, label >= 0 && label < p_.logits.width ? loss : NAN, per_row(p_.formula_weight));
    figures[kTokens] += 1;
    figures[kRightTokens] += softmax.first_top == label ? 1 : 0;
  }

  KEEL_DEVICE void tc() {
    const float weight = p_.tc_weight / static_cast<float>(*p_.step_rows_with_tc);
    const float2 error = smooth_error(p_.tc.values[row_] - p_.true_tc[row_], kTcSmoothing);
    if (lane_index() == 0) write(p_.tc, row_, 0, p_.has_tc[row_], weight * error.y);
    figures[kRealRows] = is_real_ ? 1 : 0;
    if (!p_.has_tc[row_]) return;
    add(kTcLoss, lane_index() == 0 ? error.x : 0, weight);
    figures[kRowsWithTc] = 1;
  }

  KEEL_DEVICE void magpie() {
    const int width = p_.magpie.width;
    const float share = 1 / static_cast<float>(width);
    float loss = 0;
    for (int i = lane_index(); i < width; i += 32) {
      const float2 error = smooth_error(wide(p_.magpie.values[row_ * width + i]) - p_.true_magpie[row_ * width + i], 1);
      loss += share * error.x;
      write(p_.magpie, row_, i, is_real_, per_row(p_.magpie_weight) * share * error.y);
    }
    if (is_real_) add(kMagpieLoss, loss, per_row(p_.magpie_weight));
  }

  KEEL_DEVICE void stoichiometry() {
    const int width = p_.stoichiometry.width;
    const uint16_t* logits = p_.stoichiometry.values + row_ * width;
    const float* shares = p_.composition + row_ * width;
    const Softmax softmax = softmax_of(logits, width);
    float total = 0;
    for (int i = lane_index(); i < width; i += 32) total += shares[i];
    total = lanes_sum<32>(total);
    float loss = 0;
    for (int i = lane_index(); i < width; i += 32) {
      const float log_share = softmax.log_probability(logits[i]);
      loss += shares[i] * ((shares[i] == 0 ? 0 : logf(shares[i])) - log_share);
      write(p_.stoichiometry, row_, i, is_real_,
            per_row(p_.stoichiometry_weight) * (total * expf(log_share) - shares[i]));
    }
    if (is_real_) add(kStoichiometryLoss, loss, per_row(p_.stoichiometry_weight));
  }

  KEEL_DEVICE void kl() {
    const float weight = per_row(*p_.kl_weight);
    float all = 0;
    float saturated = 0;
    float loss = 0;
    for (int i = lane_index(); i < p_.mean.width; i += 32) {
      const float mean = p_.mean.values[row_ * p_.mean.width + i];
      const float log_variance = p_.log_variance.values[row_ * p_.mean.width + i];
      const float own = 0.5F * (mean * mean + expf(log_variance) - log_variance - 1);
      const bool is_free = own < p_.free_bits;
      all += own;
      saturated += p_.saturated[row_ * p_.mean.width + i] ? 1 : 0;
      loss += is_free ? p_.free_bits : own;
      write(p_.mean, row_, i, is_real_ && !is_free, weight * mean);
      write(p_.log_variance, row_, i, is_real_ && !is_free, weight * 0.5F * (expf(log_variance) - 1));
    }
    figures[kSaturated] = lanes_sum<32>(saturated);
    if (!is_real_) return;
    add(kKlLoss, loss, weight);
    figures[kKl] = lanes_sum<32>(all);
  }

  float figures[kVaeFigures] = {};

 private:
  struct Softmax {
    [[nodiscard]] KEEL_DEVICE float log_probability(uint16_t logit) const { return wide(logit) - top - log_total; }

    float top;
    float log_total;
    int first_top;
  };

  static KEEL_DEVICE float wide(uint16_t bits) { return unpack<E>(bits).x; }

  static KEEL_DEVICE Softmax softmax_of(const uint16_t* logits, int width) {
    float top = -kInfinity;
    for (int i = lane_index(); i < width; i += 32) top = fmaxf(top, wide(logits[i]));
    top = lanes_max<32>(top);
    float total = 0;
    int first = width;
    for (int i = lane_index(); i < width; i += 32) {
      total += expf(wide(logits[i]) - top);
      if (wide(logits[i]) == top) first = min(first, i);
    }
    return {top, logf(lanes_sum<32>(total)), -static_cast<int>(lanes_max<32>(static_cast<float>(-first)))};
  }

  /// The loss and its slope.
  static KEEL_DEVICE float2 smooth_error(float error, float smoothing) {
    if (fabsf(error) >= smoothing) return {fabsf(error) - smoothing / 2, copysignf(1, error)};
    return {error * error / (2 * smoothing), error / smoothing};
  }

  [[nodiscard]] KEEL_DEVICE float per_row(float weight) const { return weight / static_cast<float>(*p_.step_rows); }

  KEEL_DEVICE void add(VaeFigure figure, float lanes_part, float weight) {
    const float loss = lanes_sum<32>(lanes_part);
    figures[figure] += loss;
    figures[kVaeLoss] += weight * loss;
  }

  template <typename T>
  KEEL_DEVICE void write(const VaeLoss::Prediction<T>& of, int64_t row, int column, bool counts, float slope) const {
    if (p_.d_loss == nullptr) return;
    const float gradient = counts ? slope * *p_.d_loss : 0;
    if constexpr (std::is_same_v<T, float>) {
      of.gradient[row * of.width + column] = gradient;
    } else {
      of.gradient[row * of.width + column] = static_cast<T>(pack<E>(gradient, 0));
    }
  }

  const VaeLoss& p_;
  int64_t row_;
  bool is_real_;
};

template <Element E>
KEEL_KERNEL(32 * kLossWarps, 1)
vae_loss_kernel(KEEL_GRID_CONSTANT VaeLoss p) {
  VaeTerms<E> terms(p);
  for (int position = warp_index(); position < p.length; position += kLossWarps) terms.token(position);
  if (warp_index() == kLossWarps - 1) terms.tc();
  if (warp_index() == kLossWarps - 2) terms.magpie();
  if (warp_index() == kLossWarps - 3) terms.stoichiometry();
  if (warp_index() == kLossWarps - 4) terms.kl();
  if (p.d_loss != nullptr) return;

  const auto of_warp = [](int figure, int warp) -> float& { return shared<float>(4 * (kLossWarps * figure + warp)); };
  KEEL_UNROLLED (int figure = 0; figure < kVaeFigures; ++figure) {
    if (lane_index() == 0) of_warp(figure, warp_index()) = terms.figures[figure];
  }
  sync_block();
  const auto total = [&](int figure) { return lanes_sum<32>(of_warp(figure, lane_index())); };
  const int figure = warp_index();
  if (figure >= kVaeFigures) return;
  float value = total(figure);
  if (figure == kExactRows && total(kTokens) == total(kRightTokens)) value = total(kRealRows);
  if (lane_index() == 0)
    store(p.figures + kVaeFigureStride * (int64_t{kVaeFigures} * block_index() + figure), Vec8{{value}});
}

}  // namespace

void vae_loss(const VaeLoss& problem, Stream stream) {
  with_element(problem.element, [&](auto element) {
    launch("vae_loss", vae_loss_kernel<decltype(element)::value>,
           {problem.rows, 32 * kLossWarps, 4 * kLossWarps * kVaeFigures}, stream, problem);
  });
}

}  // namespace keel::kernels
