#include "guards/amp.hpp"

#include <ATen/ATen.h>
#include <ATen/autocast_mode.h>

#include "nn/weight.hpp"
#include "ops/checks.hpp"

namespace keel::guards {
namespace {

constexpr int64_t kProbeValues = 1 << 13;

std::string describe_autocast(const ops::AutocastState& state) {
  return state.enabled() ? concat("on (", state.dtype, ")") : "off";
}

/// Bits are compared, so that a NaN equals itself and is left to its own guard.
void check_cast(Checks& checks, Action action, const nn::Parameter& weight, const ops::Operand& cast,
                const char* what) {
  const auto part = [](const at::Tensor& x) { return x.detach().flatten().slice(0, 0, kProbeValues); };
  const at::Tensor found = part(cast.rows.defined() ? cast.rows : cast.wide);
  at::Tensor expected = part(weight.value);
  if (cast.rows.defined()) expected = expected.to(at::kBFloat16).to(at::kFloat) * cast.scale.reciprocal();
  const ops::Difference stale =
      ops::first_difference(found.view(at::kShort), expected.to(found.dtype()).view(at::kShort), checks.backend());
  checks.add("stale_cast", action, stale.exists, {}, [what, name = weight.name](Record::Values) {
    return concat(what, " of ", name, " is older than the weight, so the loss would stay flat while the weights move");
  });
}

}  // namespace

void check_master_weights(const GuardConfig& config, const std::vector<nn::Parameter>& weights) {
  for (const nn::Parameter& weight : weights) {
    if (config.master_weights == Action::off || weight.value.scalar_type() == at::kFloat) continue;
    throw TrainingError(
        {"master_weights",
         concat(weight.name, " is ", weight.value.scalar_type(),
                ", not fp32. Small updates would be rounded away; let autocast make the 16-bit copies")});
  }
}

void check_autocast(Checks& checks, const GuardConfig& config, const ops::AutocastState& expected,
                    const std::string& moment) {
  const std::string found = describe_autocast(ops::AutocastState::current(expected.device));
  if (found == describe_autocast(expected)) return;
  checks.add_failure("autocast_state", config.autocast_state,
                     concat("autocast is ", found, " ", moment, ", where it must be ", describe_autocast(expected),
                            ". Some code switched it and did not switch it back"));
}

CastProbe::CastProbe(Checks& checks, const GuardConfig& config, const std::vector<nn::Parameter>& weights,
                     const ops::AutocastState& autocast)
    : action_(config.stale_cast) {
  const auto probe = std::ranges::find_if(
      weights, [](const nn::Parameter& w) { return w.kind == nn::Kind::matrix && w.value.requires_grad(); });
  if (action_ == Action::off || !autocast.enabled() || probe == weights.end()) return;
  name_ = probe->name;
  const at::Tensor cast = at::autocast::cached_cast(autocast.dtype, probe->value, autocast.device);
  cast_.emplace(cast.getIntrusivePtr());
  check_cast(checks, action_, *probe, {cast}, "autocast's cached copy");
}

void CastProbe::check_cleared(Checks& checks) const {
  if (!cast_ || cast_->expired()) return;
  checks.add_failure("stale_cast", action_,
                     concat("autocast's cache still holds its copy of ", name_,
                            " after the forward pass, so every later step would compute with this step's weights. "
                            "An autocast scope was left open; --no-autocast-cache avoids the cache"));
}

void check_copies(Checks& checks, const GuardConfig& config, const std::vector<nn::Parameter>& weights) {
  for (const bool in_fp8 : {false, true}) {
    const auto probe = std::ranges::find_if(weights, [&](const nn::Parameter& w) {
      return w.weight && w.weight->has_copy() && w.weight->copy().rows.defined() == in_fp8;
    });
    if (config.stale_cast == Action::off || probe == weights.end()) continue;
    check_cast(checks, config.stale_cast, *probe, probe->weight->copy(),
               in_fp8 ? "the optimizer's FP8 copy" : "the optimizer's 16-bit copy");
  }
}

void check_gradients_exist(Checks& checks, const GuardConfig& config, const std::vector<nn::Parameter>& weights,
                           ops::Tensors& gradients) {
  std::vector<std::string> missing;
  for (size_t i = 0; i < weights.size(); ++i) {
    if (gradients[i].defined()) continue;
    missing.push_back(weights[i].name);
    gradients[i] = at::zeros_like(weights[i].value);
  }
  if (missing.empty()) return;
  checks.add_failure("missing_gradient", config.missing_gradient,
                     concat(missing[0], missing.size() > 1 ? concat(" and ", missing.size() - 1, " more") : "",
                            " got no gradient and would never learn: it is detached from the loss, or unused"));
}

}  // namespace keel::guards
