#include "precision/fp8_scales.hpp"

#include <ATen/ATen.h>

namespace keel::precision {
namespace {

// How much a tensor may grow in one step. E5M2 has far more range to spare.
constexpr double kInputMargin = 4;
constexpr double kGradientMargin = 256;
// How far it may fall under its history. Only its top eight powers of two are then normal numbers.
constexpr double kInputFall = 32;
constexpr double kGradientFall = 16'384;
constexpr double kHistoryDecay = 0.97;
constexpr double kRankNorm = 8;  // Ranks can only sum, and this norm is close to the largest.

}  // namespace

Fp8Scales::Fp8Scales(guards::Checks& checks, const std::vector<nn::Parameter>& weights, const at::Tensor& step,
                     bool forward_only) {
  std::vector<nn::Parameter> matrices;
  std::ranges::copy_if(weights, std::back_inserter(matrices),
                       [](const nn::Parameter& w) { return w.kind == nn::Kind::matrix; });
  history_ = checks.state("fp8_amax_history", {2, std::ssize(matrices)});
  limits_ = at::stack({history_[0] * kInputMargin, history_[1] * kGradientMargin});
  amax_ = at::zeros({3, std::ssize(matrices)}, history_.options());
  const auto delayed = [&](int64_t row, int64_t i) {
    return ops::Fp8Range{limits_[row][i], amax_[row][i], std::make_shared<ops::Operand>()};
  };
  for (int64_t i = 0; i < std::ssize(matrices); ++i) {
    names_.push_back(matrices[i].name);
    nn::Weight* weight = matrices[i].weight.get();
    if (weight == nullptr || !weight->allows_fp8) continue;
    weights_.emplace_back(weight)->fp8 = {
        delayed(0, i), {.amax = amax_[2][i], .step = step}, delayed(1, i), forward_only && !weight->is_stored_in_fp8()};
  }
}

Fp8Scales::~Fp8Scales() {
  for (nn::Weight* weight : weights_) weight->fp8.reset();
}

void Fp8Scales::check(guards::Checks& checks, const guards::GuardConfig& config,
                      const std::function<void(const at::Tensor&)>& all_reduce) const {
  const auto add = [&](const char* guard, guards::Action action, const at::Tensor& excesses, const char* what) {
    const auto [excess, place] = excesses.flatten().max(0);
    checks.add(guard, action, excess > 1, {excess, place}, [what, names = names_](guards::Record::Values values) {
      const auto index = static_cast<size_t>(values[1]);
      return concat(index < names.size() ? "the input of " : "the gradient of the output of ",
                    names[index % names.size()], " is ", values[0], what, ". The scale now follows");
    });
  };
  const at::Tensor amax = amax_.slice(0, 0, 2);
  add("fp8_saturation", config.fp8_saturation, at::where(limits_ > 0, amax / limits_, 0),
      " times what its FP8 scale holds, so its largest values were cut");
  const at::Tensor powers = amax.to(at::kDouble).pow(kRankNorm);
  all_reduce(powers);
  const at::Tensor of_all_ranks = powers.pow(1 / kRankNorm).to(at::kFloat).nan_to_num(0, 0);
  const at::Tensor floors = at::stack({history_[0] / kInputFall, history_[1] / kGradientFall});
  add("fp8_underflow", config.fp8_underflow, at::where(of_all_ranks > 0, floors / of_all_ranks, 0),
      " times too small for its FP8 scale, so its smaller values were lost");
  // One such step says little about the next, which therefore measures the tensor first.
  checks.update(history_, at::where(of_all_ranks < floors, 0, at::maximum(history_ * kHistoryDecay, of_all_ranks)),
                guards::Checks::When::not_stopped);
}

}  // namespace keel::precision
