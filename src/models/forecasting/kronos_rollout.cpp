#include <ATen/ATen.h>

#include "models/forecasting/kronos.hpp"

namespace keel::forecasting {

/// The cache's history is all candles but the last, which the first step feeds like any other.
class KronosRollout final : public Rollout {
 public:
  KronosRollout(const Kronos& model, const RolloutPlan& plan, const Runtime& runtime)
      : Rollout(runtime),
        model_(model),
        plan_(plan),
        sampling_(plan.is_deterministic ? ops::SamplingOptions{.temperature = 0} : model.config_.sampling),
        cache_(plan.origins, plan.rows - 1, plan.paths, plan.horizon, runtime.device()),
        uniform_(at::empty({plan.horizon, plan.origins * plan.paths, 2}, runtime.device())),
        times_(at::empty({plan.horizon, plan.origins, 1, model.width_}, runtime.device())),
        tokens_(at::empty({plan.horizon + 1, plan.origins, plan.paths, 2}, uniform_.options().dtype(at::kLong))) {}

  at::Tensor operator()(const History& history, const at::Tensor& uniform) override {
    const at::Tensor candles = history.values.transpose(1, 2);
    const at::Tensor mean = candles.mean(1, true);
    const at::Tensor deviation = (candles - mean).square().mean(1, true).sqrt() + 1e-5;
    const at::Tensor past = model_.tokenizer_.encode(((candles - mean) / deviation).clamp(-5, 5).to(at::kFloat));
    const at::Tensor times = model_.embed_times(history.stamps);
    uniform_.copy_(uniform.reshape({-1, plan_.horizon, 2}).transpose(0, 1));
    times_.copy_(times.narrow(1, plan_.rows - 1, plan_.horizon).transpose(0, 1).unsqueeze(2));
    tokens_[0].copy_(past.narrow(1, plan_.rows - 1, 1));

    if (plan_.use_cache) {
      const at::Tensor x = model_.embed(past.slice(1, 0, -1), times.slice(1, 0, plan_.rows - 1), pass);
      const at::Tensor states = normed(model_.blocks_(x, {plan_.origins, 1}, &cache_, pass));
      cache_.keep_history(kFineLayer, model_.fine_keys(states, pass));
      cache_.restart();
    }
    for (int64_t done = 0; done < plan_.horizon; ++done) {
      if (plan_.use_cache) {
        step.run([this] { cached_step(); });
      } else {
        uncached_step(past, times, done);
      }
    }
    const at::Tensor decoded = model_.tokenizer_.decode(past, tokens_.slice(0, 1).permute({1, 2, 0, 3}), pass);
    return (decoded * deviation.unsqueeze(1) + mean.unsqueeze(1)).permute({0, 3, 1, 2});
  }

 private:
  static constexpr const char* kFineLayer = "fine_attention";

  [[nodiscard]] at::Tensor normed(const at::Tensor& sum) const {
    nn::Residual stream{sum, {}};
    return model_.norm_(stream, pass);
  }

  void cached_step() {
    const PathCache::Slots slots = cache_.next(1);
    const auto now = [&](const at::Tensor& by_step) { return by_step.index_select(0, slots.index)[0]; };
    const at::Tensor x = model_.embed(now(tokens_), now(times_), pass);
    const at::Tensor states = normed(model_.blocks_.extend(x, {plan_.origins, 1}, cache_, slots, pass));
    const auto attend = [&](const at::Tensor& q) {
      return cache_.attend(kFineLayer, q, model_.fine_keys(states, pass), slots, pass.backend);
    };
    const at::Tensor drawn = model_.draw(states, attend, now(uniform_), sampling_, pass);
    tokens_.index_copy_(0, slots.index + 1, drawn.view({1, plan_.origins, plan_.paths, 2}));
    cache_.advance(1);
  }

  void uncached_step(const at::Tensor& past, const at::Tensor& times, int64_t done) {
    const int64_t length = plan_.rows + done;
    const at::Tensor tokens = at::cat(
        {past.unsqueeze(1).expand({-1, plan_.paths, -1, -1}), tokens_.narrow(0, 1, done).permute({1, 2, 0, 3})}, 2);
    const at::Tensor x = model_.embed(tokens, times.slice(1, 0, length).unsqueeze(1), pass);
    const at::Tensor states = normed(model_.blocks_(x, {plan_.origins * plan_.paths, 1}, nullptr, pass));
    const ops::KeyValue keys = model_.fine_keys(states, pass);
    const auto by_path = [&](const at::Tensor& rows) { return rows.unflatten(0, {-1, length}); };
    const auto attend = [&](const at::Tensor& q) {
      return at::scaled_dot_product_attention(q.unsqueeze(2), by_path(keys.k).transpose(1, 2),
                                              by_path(keys.v).transpose(1, 2));
    };
    const at::Tensor last = by_path(states).select(1, -1).contiguous();
    tokens_[done + 1].copy_(model_.draw(last, attend, uniform_[done], sampling_, pass).view_as(tokens_[0]));
  }

  const Kronos& model_;
  RolloutPlan plan_;
  ops::SamplingOptions sampling_;
  PathCache cache_;
  at::Tensor uniform_;
  at::Tensor times_;
  at::Tensor tokens_;  // The last of the history, and then those drawn.
};

std::unique_ptr<Rollout> Kronos::rollout(const RolloutPlan& plan, const Runtime& runtime) const {
  return std::make_unique<KronosRollout>(*this, plan, runtime);
}

}  // namespace keel::forecasting
