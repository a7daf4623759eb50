#include "guards/config.hpp"

#include <array>

namespace keel::guards {
namespace {

struct Policy {
  const char* guard;
  Action GuardConfig::* action;
  std::vector<Action> choices;
};

// A step with a non-finite value can never be applied, so those guards cannot merely warn.
std::vector<Policy> policies() {
  using enum Action;
  const std::vector all{stop, skip, warn, off};
  return {
      {"offsets", &GuardConfig::offsets, {stop, skip}},
      {"empty_row", &GuardConfig::empty_row, all},
      {"empty_batch", &GuardConfig::empty_batch, {stop, skip}},
      {"document_limit", &GuardConfig::document_limit, {stop, skip, warn}},
      {"autocast_state", &GuardConfig::autocast_state, {stop, warn, off}},
      {"stale_cast", &GuardConfig::stale_cast, {stop, warn, off}},
      {"master_weights", &GuardConfig::master_weights, {stop, off}},
      {"missing_gradient", &GuardConfig::missing_gradient, {stop, warn, off}},
      {"fp16_overflow", &GuardConfig::fp16_overflow, {stop, skip}},
      {"loss_scale_floor", &GuardConfig::loss_scale_floor, {stop, skip}},
      {"fp8_saturation", &GuardConfig::fp8_saturation, all},
      {"fp8_underflow", &GuardConfig::fp8_underflow, all},
      {"non_finite_loss", &GuardConfig::non_finite_loss, {stop, skip}},
      {"non_finite_gradient", &GuardConfig::non_finite_gradient, {stop, skip}},
      {"skipped_steps", &GuardConfig::skipped_steps, {stop, warn, off}},
      {"divergence", &GuardConfig::divergence, {stop, warn, off}},
      {"loss_spike", &GuardConfig::loss_spike, all},
      {"gradient_spike", &GuardConfig::gradient_spike, all},
      {"gate_non_finite", &GuardConfig::gate_non_finite, {stop, skip}},
      {"gate_saturated", &GuardConfig::gate_saturated, {stop, warn, off}},
      {"gate_dead", &GuardConfig::gate_dead, {stop, warn, off}},
      {"posterior_collapse", &GuardConfig::posterior_collapse, {stop, warn, off}},
      {"host_sync", &GuardConfig::host_sync, {stop, off}},
      {"memory_growth", &GuardConfig::memory_growth, {stop, warn, off}},
      {"stall", &GuardConfig::stall, {stop, warn, off}},
  };
}

/// A batch size that the user has chosen stands, whether in a config of their own or over one of keel's.
OutOfMemory read_out_of_memory(Config& config) {
  using enum OutOfMemory;
  const auto read = [&] {
    return config.choice("guards.out_of_memory", config.given("train.batch_size") != nullptr ? stop : automatic,
                         {{"auto", automatic}, {"stop", stop}, {"split", split}});
  };
  if (read() == automatic && config.is_overridden("train.batch_size")) config.set({"guards.out_of_memory=stop"});
  return read();
}

}  // namespace

const char* action_name(Action action) {
  return std::array{"off", "warn", "skip", "stop", "rollback"}.at(static_cast<size_t>(action));
}

GuardConfig GuardConfig::read(Config& config) {
  GuardConfig result;
  const std::string tokens = config.word("guards.token_bounds", "stop", {"stop", "skip", "clamp", "unknown"});
  result.token_bounds = tokens == "stop" ? Action::stop : tokens == "skip" ? Action::skip : Action::warn;
  result.token_repair = tokens == "unknown" ? TokenRepair::unknown : TokenRepair::clamp;

  const std::string gates = config.word("guards.gate_constant", "stop", {"stop", "warn", "reinit", "off"});
  result.gate_constant = gates == "stop" ? Action::stop : gates == "off" ? Action::off : Action::warn;
  result.reinitialize_gates = gates == "reinit";

  for (const Policy& policy : policies()) {
    std::vector<std::pair<std::string, Action>> options;
    options.reserve(policy.choices.size());
    for (const Action action : policy.choices) options.emplace_back(action_name(action), action);
    result.*policy.action = config.choice(concat("guards.", policy.guard), result.*policy.action, options);
  }
  result.out_of_memory = read_out_of_memory(config);
  result.rolls_back = config.word("guards.recovery", "off", {"off", "rollback"}) == "rollback";
  result.max_rollbacks = config.integer("guards.max_rollbacks", result.max_rollbacks, 1, 1000);
  result.max_skipped_steps = config.integer("guards.max_skipped_steps", result.max_skipped_steps, 1, 1 << 20);
  result.loss_spike_factor =
      config.number("guards.loss_spike_factor", result.loss_spike_factor, {.low = 1, .open_low = true});
  result.gradient_spike_factor =
      config.number("guards.gradient_spike_factor", result.gradient_spike_factor, {.low = 1, .open_low = true});
  result.dead_gate_steps = config.integer("guards.dead_gate_steps", result.dead_gate_steps, 1, 1 << 20);
  result.memory_growth_steps = config.integer("guards.memory_growth_steps", result.memory_growth_steps, 10, 1 << 20);
  result.stall_seconds = config.number("guards.stall_seconds", result.stall_seconds, kPositive);
  return result;
}

GuardConfig GuardConfig::none() {
  GuardConfig result;
  for (const Policy& policy : policies()) result.*policy.action = Action::off;
  result.token_bounds = result.gate_constant = Action::off;
  result.fp16_overflow = Action::skip;
  return result;
}

}  // namespace keel::guards
