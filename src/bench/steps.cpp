#include "bench/steps.hpp"

#include "commands/shipped_configs.hpp"

namespace keel::bench {

commands::Settings step_settings(const Bench& bench, const std::string& shipped_config, const Strings& overrides) {
  const Strings all =
      overrides + Strings{concat("train.precision=", precision_name(bench.runtime().precision()))} + bench.overrides();
  Config config = commands::shipped_config(shipped_config, all);
  const commands::TaskSpec& task = commands::read_task(config);
  return commands::Settings(commands::shipped_config(shipped_config, all + task.trial(config, 1).overrides));
}

namespace {

void require_applied(const train::StepResult& result) {
  if (!result.applied || !std::isfinite(result.metrics.number("loss")))
    throw CheckError("not timed: a step was rejected, or its loss is not finite");
}

}  // namespace

void RepeatedStep::operator()() { require_applied(runner.run(runner.job.settings.train.steps, batch)); }

double RepeatedStep::queued_ms(const Bench& bench) {
  const int steps = bench.on_gpu() ? 40 : 1;
  const auto run_all = [&] {
    for (int i = 0; i < steps; ++i) {
      if (runner.queue.is_full()) require_applied(runner.queue.take());
      runner.queue.submit(runner.job.settings.train.steps, batch);
    }
    while (!runner.queue.is_empty()) require_applied(runner.queue.take());
  };
  return bench.step_ms(run_all, 0, 3) / steps;
}

void RepeatedStep::report(Bench& bench, run::Metrics line, int warm_ups, int repeats) {
  const double ms = bench.step_ms(std::ref(*this), warm_ups, repeats);
  const auto rate = static_cast<int64_t>(1e3 * static_cast<double>(batch.at("labels").numel()) / ms);
  bench.report(line.set("step_ms", ms).set("tokens_s", rate).set("peak_gib", bench.peak_gib()));
  bench.profile(std::ref(*this));
}

void guard_overhead(Bench& bench) {
  for (const commands::TaskSpec* task : commands::registered_tasks()) {
    if (task->cpu_config.empty() || !bench.begin("guards " + task->name)) continue;
    const commands::Settings settings = step_settings(bench, bench.on_gpu() ? task->gpu_config : task->cpu_config, {});
    RuntimeOptions unguarded = bench.runtime().options();
    unguarded.no_guards = true;
    RepeatedStep with(settings, bench.runtime().options());
    RepeatedStep without(settings, unguarded);
    // In turns, so that a drifting clock affects both alike.
    std::vector<double> with_ms;
    std::vector<double> without_ms;
    for (int round = 0; round < 15 || (round < 300 && round * with_ms.back() < 2000); ++round) {
      with_ms.push_back(bench.step_ms(std::ref(with), round == 0 ? 3 : 0, 1));
      without_ms.push_back(bench.step_ms(std::ref(without), round == 0 ? 3 : 0, 1));
    }
    run::Metrics line;
    line.set("bench", "guards")
        .set("task", task->name)
        .set("step_ms", median(with_ms))
        .set("unguarded_ms", median(without_ms));
    bench.report(line.set("overhead_percent", 100 * (median(with_ms) / median(without_ms) - 1)));
  }
}

}  // namespace keel::bench
