#pragma once

#include <functional>

#include "bench/command.hpp"
#include "run/metrics.hpp"
#include "runtime/runtime.hpp"

// The benchmarks. On a GPU they have the sizes of docs/performance.md, in bf16; on the CPU, small ones in fp32.
namespace keel::bench {

class Bench {
 public:
  Bench(BenchCommand command, const RuntimeOptions& options);

  [[nodiscard]] const Runtime& runtime() const { return runtime_; }
  /// For the config of a case that has one.
  [[nodiscard]] const Strings& overrides() const { return command_.overrides; }
  [[nodiscard]] bool on_gpu() const { return runtime_.device().is_cuda(); }

  /// Starts the case with that label, such as "nsa paper-16k", unless --only rules it out.
  bool begin(const std::string& label);
  void report(const run::Metrics& line) const;

  /// The median of `work`'s times on the wall clock, waiting for the device before and after.
  double step_ms(const std::function<void()>& work, int warm_ups = 5, int repeats = 15) const;
  /// Device time alone: `work` is captured in a graph, which is replayed back to back.
  double kernel_ms(const std::function<void()>& work) const;
  /// With --profile, runs `work` once more and writes its trace.
  void profile(const std::function<void()>& work) const;

  [[nodiscard]] double peak_gib() const;
  [[nodiscard]] int cases() const { return cases_; }

 private:
  BenchCommand command_;
  Runtime runtime_;
  std::string label_;
  int cases_ = 0;
};

double median(std::vector<double> values);

// The suites that belong to no task.
void window(Bench& bench);
void nsa(Bench& bench);
void nsa_keys(Bench& bench);
void nsa_uniform(Bench& bench);
void nsa_lengths(Bench& bench);
void guard_overhead(Bench& bench);

}  // namespace keel::bench
