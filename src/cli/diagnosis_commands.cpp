#include "cli/commands.hpp"

namespace keel::cli {
namespace {

void replay_options(CLI::App& sub, tools::ReplayCommand& c) {
  sub.add_option("BUNDLE", c.bundle, "A run's crashes/step-N folder")->required();
  sub.add_flag("--bisect", c.bisect,
               "Find which of precision, backend, graphs and scheduled sampling the failure needs");
  add_overrides(sub, c.overrides);
  sub.add_option("--attempt", c.attempt)->group(kHidden);
}

void repro_options(CLI::App& sub, tools::ReproCommand& c) {
  sub.add_option("NAME", c.name, "The crash to show; without one, they are listed");
  sub.add_option("--stage", c.stage)->group(kHidden);
}

void doctor_options(CLI::App& sub, tools::DoctorCommand& c) {
  CLI::Option* configs = sub.add_option("CONFIGS", c.configs, "Also train a few steps of these, alone and together");
  sub.add_option("--explain", c.explain, "Explain the CUDA or PyTorch error in this file; - for standard input")
      ->excludes(configs);
  sub.add_option("--time-limit", c.time_limit, "Seconds for each check")
      ->check(number_where([](double x) { return x > 0; }, "above 0"))
      ->capture_default_str();
  sub.add_option("--check", c.check)->group(kHidden);
}

void bench_options(CLI::App& sub, tools::BenchCommand& c) {
  sub.add_option("SUITE", c.suite, "window, nsa, nsa-uniform, nsa-lengths, vae, lm, decode or guards")->required();
  sub.add_flag("--json", c.json, "Print a JSON object per case");
  sub.add_option("--only", c.only, "Only the cases whose label holds this text, such as paper-16k or 'lm/nsa 2048'");
  sub.add_option("--profile", c.profile, "Write a trace of each case, for Perfetto, into this folder");
}

}  // namespace

void add_diagnosis_commands(CommandLine& line) {
  line.add("replay", "Reproduce a failure from its crash bundle", "keel replay runs/first/crashes/step-12 --bisect",
           replay_options);
  line.add("repro", "Show a well-known crash, raw and as keel names it", "keel repro zero-gates", repro_options);
  line.add("doctor", "Check this machine, or explain an error", "keel doctor configs/lm-tiny.yaml", doctor_options);
  line.add("bench", "Time kernels and steps", "keel bench window --json", bench_options);
}

}  // namespace keel::cli
