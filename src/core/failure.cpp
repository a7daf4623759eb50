#include "core/failure.hpp"

#include <algorithm>
#include <array>
#include <map>

namespace keel {
namespace {

constexpr std::array kStageNames{"",
                                 "starting",
                                 "start-up",
                                 "reading data",
                                 "forward and backward pass",
                                 "waiting for the device",
                                 "step",
                                 "between steps",
                                 "evaluation",
                                 "writing a checkpoint",
                                 "writing the profile",
                                 "rolling back",
                                 "writing a crash bundle",
                                 "ended"};

}  // namespace

Cause cause_of(std::string_view guard) {
  using enum Cause;
  static const std::map<std::string_view, Cause> kCauses{{"divergence", divergence},
                                                         {"loss_spike", spike},
                                                         {"gradient_spike", spike},
                                                         {"skipped_steps", instability},
                                                         {"gate_saturated", instability},
                                                         {"non_finite_gradient", non_finite_gradient},
                                                         {"fp16_overflow", non_finite_gradient},
                                                         {"loss_scale_floor", non_finite_gradient},
                                                         {"non_finite_loss", non_finite_loss},
                                                         {"gate_non_finite", broken_gate},
                                                         {"gate_constant", constant_gate},
                                                         {"master_weights", master_weights},
                                                         {"out_of_memory", out_of_memory},
                                                         {"rank_lost", rank_lost}};
  const auto found = kCauses.find(guard);
  return found == kCauses.end() ? other : found->second;
}

const char* stage_name(Stage stage) { return kStageNames.at(static_cast<size_t>(stage)); }

Stage stage_named(std::string_view name) {
  return static_cast<Stage>((std::ranges::find(kStageNames, name) - kStageNames.begin()) % kStageNames.size());
}

}  // namespace keel
