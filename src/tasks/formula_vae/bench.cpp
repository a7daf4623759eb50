#include "bench/steps.hpp"
#include "tasks/formula_vae/spec.hpp"

namespace keel::tasks::vae {

void bench_steps(bench::Bench& bench) {
  const Strings baseline_size{
      "model.layers=6",         "model.width=512",     "model.heads=8",   "model.feed_forward=2048",
      "model.memory_tokens=16", "model.max_tokens=49", "model.dropout=0", "model.tc_predictor.members=0"};
  const Strings half_sampled{"scheduled_sampling.schedule=constant", "scheduled_sampling.final_ratio=0.5"};
  for (const int64_t batch : {32, 256}) {
    for (const auto& [name, mode] : {std::pair{"vae/teacher-forced", "off"}, {"vae/scheduled-sampling", "exact"}}) {
      if (!bench.begin(concat(name, " ", batch))) continue;
      const Strings overrides =
          half_sampled + Strings{concat("train.batch_size=", batch), concat("scheduled_sampling.mode=", mode)};
      bench::RepeatedStep step(bench.on_gpu() ? bench::step_settings(bench, "supercon", baseline_size + overrides)
                                              : bench::step_settings(bench, "quickstart", overrides),
                               bench.runtime().options());
      // A rollout ends with its formulas. With their padding counted as part of them, it goes the whole way.
      step.batch.at("lengths").fill_(step.batch.at("inputs").size(1));
      const double ms = bench.step_ms(std::ref(step));
      run::Metrics line;
      line.set("bench", name).set("batch", batch).set("step_ms", ms).set("queued_ms", step.queued_ms(bench));
      bench.report(line.set("peak_gib", bench.peak_gib()));
      bench.profile(std::ref(step));
    }
  }
}

}  // namespace keel::tasks::vae
