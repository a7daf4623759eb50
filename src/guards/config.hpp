#pragma once

#include "core/config.hpp"
#include "guards/event.hpp"

namespace keel::guards {

/// What becomes of a token outside the vocabulary, if the policy is to go on.
enum class TokenRepair { clamp, unknown };

/// What becomes of a step that does not fit. `automatic` splits it too, but gives way to several ranks.
enum class OutOfMemory { stop, split, automatic };

/// The guards.* keys. Each Action is the policy of the guard with that name.
struct GuardConfig {
  static GuardConfig read(Config& config);
  /// Every guard off but fp16_overflow, without which loss scaling cannot work.
  static GuardConfig none();

  Action token_bounds = Action::stop;
  TokenRepair token_repair = TokenRepair::clamp;
  Action offsets = Action::stop;
  Action empty_row = Action::warn;
  Action empty_batch = Action::skip;
  Action document_limit = Action::warn;

  Action autocast_state = Action::stop;
  Action stale_cast = Action::stop;
  Action master_weights = Action::stop;
  Action missing_gradient = Action::stop;
  Action fp16_overflow = Action::skip;
  Action loss_scale_floor = Action::stop;
  Action fp8_saturation = Action::warn;
  Action fp8_underflow = Action::warn;

  Action non_finite_loss = Action::stop;
  Action non_finite_gradient = Action::stop;
  Action skipped_steps = Action::stop;
  int64_t max_skipped_steps = 20;

  Action divergence = Action::stop;
  bool rolls_back = false;
  int64_t max_rollbacks = 5;

  Action loss_spike = Action::warn;
  double loss_spike_factor = 3;
  Action gradient_spike = Action::warn;
  double gradient_spike_factor = 20;

  Action gate_constant = Action::stop;
  bool reinitialize_gates = false;
  Action gate_non_finite = Action::stop;
  Action gate_saturated = Action::warn;
  Action gate_dead = Action::warn;
  int64_t dead_gate_steps = 200;

  Action posterior_collapse = Action::warn;
  Action host_sync = Action::stop;
  Action memory_growth = Action::warn;
  int64_t memory_growth_steps = 50;
  Action stall = Action::stop;
  double stall_seconds = 900;
  OutOfMemory out_of_memory = OutOfMemory::stop;
};

}  // namespace keel::guards
