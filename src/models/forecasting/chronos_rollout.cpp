#include <ATen/ATen.h>

#include "models/forecasting/chronos.hpp"
#include "models/forecasting/quantiles.hpp"

namespace keel::forecasting {
namespace {

/// Along the last axis of `samples`, which have the `weights`. It is linear between the samples' cumulated weights.
at::Tensor weighted_quantiles(const at::Tensor& samples, const at::Tensor& weights, const at::Tensor& levels) {
  const auto [sorted, order] = samples.sort(-1);
  const at::Tensor cumulated = weights.take(order).cumsum(-1);
  const at::Tensor above =
      at::searchsorted(cumulated, (at::zeros_like(sorted.narrow(-1, 0, 1)) + levels).contiguous(), false, true)
          .clamp(1, samples.size(-1) - 1);
  const at::Tensor low = cumulated.gather(-1, above - 1);
  return at::lerp(sorted.gather(-1, above - 1), sorted.gather(-1, above),
                  ((levels - low) / (cumulated.gather(-1, above) - low)).clamp(0, 1));
}

/// On other cards, three products in fp16 take longer than one in fp32.
bool has_fast_tensor_cores(c10::Device device) {
  const int capability = device.is_cuda() ? gpu::properties(device).capability : 0;
  return capability == 80 || capability / 10 == 9 || capability / 10 == 10;
}

/// Past its reach, the model goes on from each decile of what it has predicted, and the results are mixed.
class ChronosRollout final : public Rollout {
 public:
  ChronosRollout(const Chronos& model, const Runtime& runtime)
      : Rollout(runtime),
        model_(model),
        levels_(at::tensor(model.levels()).to(runtime.device())),
        to_deciles_(interpolation(model.levels(), decile_levels()).to(runtime.device())),
        weights_(at::outer(masses(decile_levels()), masses(model.levels())).flatten().to(runtime.device())) {
    pass.splits_products = pass.dtype == at::kFloat && !runtime.options().no_amp &&
                           runtime.options().backend != "reference" && has_fast_tensor_cores(runtime.device());
  }

  at::Tensor operator()(const History& history, const at::Tensor& /*uniform*/) override {
    const ops::Tensors futures = history.future.split(model_.config().reach, 2);
    ops::Tensors parts{predict(history.values, history.observed, futures[0])};
    const int64_t paths = futures.size() > 1 ? to_deciles_.size(1) : 0;
    const auto for_each_path = [&](const at::Tensor& x) { return x.repeat_interleave(paths, 0); };
    at::Tensor values = for_each_path(history.values);
    at::Tensor observed = for_each_path(history.observed);
    for (size_t i = 1; i < futures.size(); ++i) {
      const at::Tensor known = for_each_path(futures[i - 1]);
      const at::Tensor deciles = at::matmul(parts.back(), to_deciles_).permute({0, 3, 1, 2}).flatten(0, 1);
      values = at::cat({values, at::where(known.isnan(), deciles, known)}, 2).slice(2, -model_.config().context);
      observed = at::constant_pad_nd(observed, {0, known.size(2)}, true).slice(2, -model_.config().context);
      const at::Tensor by_path = predict(values, observed, for_each_path(futures[i])).unflatten(0, {-1, paths});
      parts.push_back(weighted_quantiles(by_path.permute({0, 2, 3, 1, 4}).flatten(3), weights_, levels_));
    }
    return at::cat(parts, 2).transpose(2, 3);
  }

 private:
  /// [groups, series, rows of `future`, levels]
  [[nodiscard]] at::Tensor predict(const at::Tensor& values, const at::Tensor& observed, const at::Tensor& future) {
    const ChronosScale scale = ChronosScale::of(values, observed);
    const at::Tensor given = at::cat({observed, ~future.isnan()}, 2);
    const at::Tensor scaled = model_(scale.scaled(at::cat({values, future}, 2), given), given, future.size(2), pass);
    if (!pass.splits_products || scaled.isfinite().all().item<bool>()) return scale.unscaled(scaled);
    pass.splits_products = false;  // An activation has left the range of fp16.
    return predict(values, observed, future);
  }

  const Chronos& model_;
  at::Tensor levels_;
  at::Tensor to_deciles_;
  at::Tensor weights_;
};

}  // namespace

std::unique_ptr<Rollout> Chronos::rollout(const RolloutPlan& /*plan*/, const Runtime& runtime) const {
  return std::make_unique<ChronosRollout>(*this, runtime);
}

}  // namespace keel::forecasting
