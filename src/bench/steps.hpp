#pragma once

#include "bench/bench.hpp"
#include "commands/job.hpp"

// Whole training steps, on the shipped configs with generated data.
namespace keel::bench {

commands::Settings step_settings(const Bench& bench, const std::string& shipped_config, const Strings& overrides);

/// The last step of the config's schedule, again and again. Its batch is built beforehand, as training does on another
/// thread.
struct RepeatedStep {
  RepeatedStep(const commands::Settings& settings, const RuntimeOptions& options)
      : runner(settings, options), batch(runner.step.host_batch(settings.train.steps)) {}

  void operator()();
  /// The time of a step where, as in training, the host prepares one while the device runs the one before.
  double queued_ms(const Bench& bench);
  /// Adds the time, the rate of the batch's `labels` and the memory to `line`, and reports it.
  void report(Bench& bench, run::Metrics line, int warm_ups = 3, int repeats = 5);

  commands::StepRunner runner;
  nn::Batch batch;
};

}  // namespace keel::bench
