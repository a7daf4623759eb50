#include "bench/bench.hpp"

#include <chrono>
#include <iostream>

#include "commands/task_spec.hpp"
#include "core/error.hpp"
#include "core/log.hpp"
#include "runtime/profile.hpp"

namespace keel::bench {
namespace {

std::vector<commands::BenchSuite> all_suites() {
  std::vector<commands::BenchSuite> suites = commands::of_all_tasks(&commands::TaskSpec::bench_suites);
  suites.insert(suites.begin(), {{"window", window},
                                 {"nsa", nsa},
                                 {"nsa-keys", nsa_keys},
                                 {"nsa-uniform", nsa_uniform},
                                 {"nsa-lengths", nsa_lengths}});
  suites.push_back({"guards", guard_overhead});
  return suites;
}

}  // namespace

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

Bench::Bench(BenchCommand command, const RuntimeOptions& options)
    : command_(std::move(command)), runtime_(options, std::nullopt) {
  log::info(runtime_.describe());
}

bool Bench::begin(const std::string& label) {
  if (label.find(command_.only) == std::string::npos) return false;
  label_ = label;
  ++cases_;
  if (on_gpu()) gpu::release_cached_memory();
  platform::reset_peak_memory(runtime_.device());
  return true;
}

void Bench::report(const run::Metrics& line) const {
  std::cout << (command_.json ? line.json() : line.text()) << "\n" << std::flush;
}

double Bench::step_ms(const std::function<void()>& work, int warm_ups, int repeats) const {
  std::vector<double> times;
  for (int i = 0; i < warm_ups + repeats; ++i) {
    platform::synchronize(runtime_.device());
    const auto start = std::chrono::steady_clock::now();
    work();
    platform::synchronize(runtime_.device());
    if (i >= warm_ups)
      times.push_back(std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count());
  }
  return median(times);
}

double Bench::kernel_ms(const std::function<void()>& work) const {
  if (!runtime_.uses_graphs()) return step_ms(work, 1, 3);
  work();
  gpu::Graph graph(work);
  const int calls = std::clamp(static_cast<int>(20 / step_ms([&] { graph.replay(); }, 1, 1)), 1, 100);
  const auto replay_all = [&] {
    for (int i = 0; i < calls; ++i) graph.replay();
  };
  return step_ms(replay_all, 1, 7) / calls;
}

void Bench::profile(const std::function<void()>& work) const {
  if (command_.profile.empty()) return;
  std::string name = label_;
  std::ranges::replace_if(name, [](char letter) { return letter == ' ' || letter == '/'; }, '-');
  make_folders(command_.profile);
  Profile trace(runtime_.device());
  work();
  trace.save(command_.profile / (name + ".json"));
}

double Bench::peak_gib() const { return static_cast<double>(platform::memory(runtime_.device()).peak) / 0x1p30; }

Strings suite_names() {
  Strings names;
  for (const commands::BenchSuite& suite : all_suites()) names.push_back(suite.name);
  return names;
}

int execute(const BenchCommand& command, const RuntimeOptions& options) {
  const std::vector<commands::BenchSuite> suites = all_suites();
  const auto suite = std::ranges::find(suites, command.suite, &commands::BenchSuite::name);
  require(suite != suites.end(), "there is no suite '", command.suite, "'; choose one of ", join(suite_names(), ", "));
  Bench bench(command, options);
  suite->run(bench);
  require(bench.cases() > 0, "--only ", command.only, " matches no case of ", command.suite);
  return 0;
}

}  // namespace keel::bench
