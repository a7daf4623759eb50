#include <ATen/ATen.h>

#include "models/forecasting/toto.hpp"

namespace keel::forecasting {
namespace {

/// The history gives the first patch of every path. Each step then feeds a patch back and draws the next.
class TotoRollout final : public Rollout {
 public:
  TotoRollout(const Toto& model, const RolloutPlan& plan, const Runtime& runtime)
      : Rollout(runtime),
        model_(model),
        plan_(plan),
        sequences_(plan.origins * plan.series),
        patch_(model.config().patch),
        steps_(model.patches_in(plan.horizon)),
        cache_(sequences_, plan.rows / patch_, plan.paths, steps_ - 1, runtime.device()),
        uniform_(at::empty({steps_, sequences_, plan.paths, patch_, 3}, runtime.device())),
        drawn_(at::empty({steps_, sequences_, plan.paths, patch_}, uniform_.options().dtype(at::kDouble))),
        history_{at::empty({sequences_ * plan.paths, 1, 4}, drawn_.options())},
        so_far_{at::empty_like(history_.packed)} {}

  at::Tensor operator()(const History& history, const at::Tensor& uniform) override {
    uniform_.unflatten(1, {plan_.origins, plan_.series})
        .copy_(uniform.unflatten(2, {steps_, plan_.series, patch_, 3}).permute({2, 0, 3, 1, 4, 5}));
    const at::Tensor values = history.values.reshape({sequences_, -1, patch_});
    const at::Tensor observed = history.observed.reshape({sequences_, -1, patch_});
    const Moments moments = Moments::of(values, observed);
    const Moments overall = moments.last();
    const bool caches = plan_.use_cache && steps_ > 1;
    drawn_[0].copy_(
        draw_after(model_.scale(values, observed, moments, &overall), 1, caches ? &cache_ : nullptr, uniform_[0]));

    history_.packed.view({sequences_, plan_.paths, 4}).copy_(overall.packed);
    so_far_.packed.copy_(history_.packed);
    cache_.restart();
    for (int64_t done = 1; done < steps_; ++done) {
      if (caches) {
        step.run([this] { cached_step(); });
      } else {
        uncached_step(values, observed, done);
      }
    }
    return drawn_.permute({1, 2, 0, 3})
        .flatten(2)
        .narrow(2, 0, plan_.horizon)
        .unflatten(0, {plan_.origins, -1})
        .clone();
  }

 private:
  /// [sequences, paths, patch], from `states` and scales that are [sequences, paths or 1, ...].
  [[nodiscard]] at::Tensor draw(const at::Tensor& states, const at::Tensor& mean, const at::Tensor& deviation,
                                const at::Tensor& uniform) const {
    const StudentTMixture mixture = model_.predict(states.reshape({sequences_, -1, states.size(-1)}), pass);
    const at::Tensor scaled = plan_.is_deterministic ? mixture.mean() : mixture.sample(uniform);
    return mean.reshape({sequences_, -1, 1}) + deviation.reshape({sequences_, -1, 1}) * scaled;
  }

  /// Runs whole sequences, `paths` of them for each series.
  at::Tensor draw_after(const ScaledPatches& patches, int64_t paths, PathCache* cache, const at::Tensor& uniform) {
    // The series of one path are a group.
    const at::Tensor inputs = patches.inputs.unflatten(0, {plan_.origins, plan_.series, paths}).transpose(1, 2);
    const at::Tensor states =
        model_.blocks()(model_.embed(inputs, pass), {plan_.origins * paths, plan_.series}, cache, pass);
    return draw(states.unflatten(0, {plan_.origins, paths, plan_.series, -1}).select(3, -1).transpose(1, 2),
                patches.mean.select(1, -1), patches.deviation.select(1, -1), uniform);
  }

  void cached_step() {
    const PathCache::Slots slots = cache_.next(1);
    const at::Tensor last = drawn_.index_select(0, slots.index).view({-1, 1, patch_});
    so_far_.packed.copy_(so_far_.with(last).packed);
    const ScaledPatches scaled = model_.scale(last, at::ones_like(last, at::kBool), so_far_, &history_);
    const at::Tensor states =
        model_.blocks().extend(model_.embed(scaled.inputs, pass), {plan_.origins, plan_.series}, cache_, slots, pass);
    const at::Tensor next = slots.index + 1;
    drawn_.index_copy_(0, next,
                       draw(states, scaled.mean, scaled.deviation, uniform_.index_select(0, next)[0]).unsqueeze(0));
    cache_.advance(1);
  }

  void uncached_step(const at::Tensor& past, const at::Tensor& past_observed, int64_t done) {
    const at::Tensor own = drawn_.narrow(0, 0, done).flatten(1, 2).transpose(0, 1);
    const at::Tensor values = at::cat({past.repeat_interleave(plan_.paths, 0), own}, 1);
    const at::Tensor observed =
        at::cat({past_observed.repeat_interleave(plan_.paths, 0), at::ones_like(own, at::kBool)}, 1);
    drawn_[done].copy_(draw_after(model_.scale(values, observed, Moments::of(values, observed), &history_), plan_.paths,
                                  nullptr, uniform_[done]));
  }

  const Toto& model_;
  RolloutPlan plan_;
  int64_t sequences_;
  int64_t patch_;
  int64_t steps_;
  PathCache cache_;
  at::Tensor uniform_;
  at::Tensor drawn_;
  Moments history_;
  Moments so_far_;
};

}  // namespace

std::unique_ptr<Rollout> Toto::rollout(const RolloutPlan& plan, const Runtime& runtime) const {
  return std::make_unique<TotoRollout>(*this, plan, runtime);
}

}  // namespace keel::forecasting
