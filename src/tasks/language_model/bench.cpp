#include "bench/steps.hpp"
#include "models/transformer/generation.hpp"
#include "tasks/language_model/spec.hpp"
#include "tasks/language_model/task.hpp"

namespace keel::tasks::lm {

void bench_steps(bench::Bench& bench) {
  const int64_t step_tokens = bench.on_gpu() ? 65536 : 1024;
  for (const int64_t tokens : {step_tokens / (bench.on_gpu() ? 32 : 4), step_tokens}) {
    for (const std::string attention : {"full", "nsa"}) {
      if (!bench.begin(concat("lm/", attention, " ", tokens))) continue;
      const Strings overrides{"model.attention=" + attention, concat("data.sequence_length=", tokens),
                              concat("train.batch_size=", step_tokens / tokens)};
      bench::RepeatedStep step(bench::step_settings(bench, bench.on_gpu() ? "lm-nsa" : "lm-tiny", overrides),
                               bench.runtime().options());
      step.report(bench, run::Metrics().set("bench", "lm/" + attention).set("tokens", tokens));
    }
  }
}

void bench_decoding(bench::Bench& bench) {
  constexpr int kTimedTokens = 40;
  for (const int64_t context : bench.on_gpu() ? std::vector<int64_t>{4096, 65536} : std::vector<int64_t>{256}) {
    if (!bench.begin(concat("decode ", context))) continue;
    std::vector<int32_t> prompt(context);
    for (size_t i = 0; i < prompt.size(); ++i) prompt[i] = static_cast<int32_t>(1 + i * i % 251);
    const commands::Job job(bench::step_settings(bench, bench.on_gpu() ? "lm-nsa" : "lm-tiny", {}),
                            bench.runtime().options());

    const auto time = [&](bool graphs, std::vector<int32_t>& tokens) {
      RuntimeOptions options = job.runtime.options();
      options.no_graphs |= !graphs;
      const Runtime runtime(options, job.runtime.precision());
      models::Generator generator(dynamic_cast<const LmTask&>(*job.task).model(), runtime, {.temperature = 0},
                                  context + 2 * kTimedTokens, true);
      generator.start(prompt, 1);
      const double ms = bench.step_ms([&] { tokens.push_back(generator.next()); }, 5, kTimedTokens);
      if (graphs) bench.profile([&] { generator.next(); });
      return ms;
    };
    std::vector<int32_t> eager_tokens;
    run::Metrics line;
    line.set("bench", "decode").set("context", context).set("eager_ms", time(false, eager_tokens));
    if (job.runtime.uses_graphs()) {
      std::vector<int32_t> graph_tokens;
      const double graph_ms = time(true, graph_tokens);
      if (graph_tokens != eager_tokens)
        throw CheckError("not timed: the graph decodes other tokens than eager launches do");
      line.set("graph_ms", graph_ms).set("speedup", line.number("eager_ms") / graph_ms);
    }
    bench.report(line);
  }
  bench_imported_decoding(bench);
}

}  // namespace keel::tasks::lm
