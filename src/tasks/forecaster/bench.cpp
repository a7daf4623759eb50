#include "bench/bench.hpp"

#include "commands/job.hpp"
#include "tasks/forecaster/sampler.hpp"
#include "tasks/forecaster/spec.hpp"
#include "tasks/forecaster/task.hpp"

namespace keel::tasks::forecast {
namespace {

// The published sizes, which for Kronos-small are the defaults, and small ones for the CPU.
constexpr const char* kTotoBase = R"({family: toto, scaling: toto, scale_exponent: 10, patch: 64, context: 4096,
  width: 768, layers: 12, heads: 12, feed_forward: 3072, across_every: 12, components: 24})";
constexpr const char* kKronosSmall = "{family: kronos}";
constexpr const char* kTotoOnCpu = "{family: toto, scaling: toto}";
constexpr const char* kKronosOnCpu = R"({family: kronos, width: 32, layers: 2, heads: 2, feed_forward: 64,
  tokenizer: {width: 32, heads: 2, feed_forward: 64}})";

struct ForecastCase {
  std::string name;
  const char* model;
  Strings series;
  int64_t context;
  SampleOptions sampling;
};

/// From a table in memory to quantiles on the host, with random weights.
void time_forecast(bench::Bench& bench, const ForecastCase& c, const std::string& precision) {
  if (!bench.begin(concat(c.name, " ", c.series.size(), " ", precision))) return;
  const commands::Job job(commands::Settings(Config::parse(concat("task: forecaster\nmodel: ", c.model), c.name,
                                                           {"train.precision=" + precision})),
                          bench.runtime().options());
  const auto& task = dynamic_cast<const ForecasterTask&>(*job.task);
  const Dataset data(series::synthetic_table(c.series, c.context), task.config());
  std::optional<Sampler> sampler;
  const std::array origin{Origin{0, c.context}};
  const auto again = [&] { sampler->forecast(data, {}, origin, [](const Forecasts&) {}); };
  const auto afresh = [&] {
    sampler.emplace(task.model(), job.runtime, c.sampling);
    again();
  };
  const double first_ms = bench.step_ms(afresh, 1, 3);
  const double ms = bench.step_ms(again, 1, 7);
  bench.report(run::Metrics()
                   .set("bench", c.name)
                   .set("precision", precision)
                   .set("series", std::ssize(c.series))
                   .set("paths", c.sampling.paths)
                   .set("context", c.context)
                   .set("horizon", c.sampling.horizon)
                   .set("forecast_ms", ms)
                   .set("with_capture_ms", first_ms)
                   .set("peak_gib", bench.peak_gib()));
  bench.profile(again);
}

}  // namespace

void bench_forecasts(bench::Bench& bench) {
  const bool full = bench.on_gpu();
  const Strings candle(forecasting::kCandleFields.begin(), forecasting::kCandleFields.end());
  const char* toto = full ? kTotoBase : kTotoOnCpu;
  const SampleOptions toto_paths = full ? SampleOptions{336, 256} : SampleOptions{48, 8};
  const std::vector<ForecastCase> cases{
      {"forecast/toto", toto, {"a"}, full ? 4096 : 256, toto_paths},
      {"forecast/toto", toto, {"a", "b", "c", "d", "e", "f", "g"}, full ? 4096 : 256, toto_paths},
      {"forecast/kronos", full ? kKronosSmall : kKronosOnCpu, candle, full ? 400 : 40, {full ? 100 : 10, 10}}};
  for (const ForecastCase& c : cases) {
    time_forecast(bench, c, "fp32");
    if (full) time_forecast(bench, c, "bf16");
  }
}

}  // namespace keel::tasks::forecast
