#include "support/program.hpp"

namespace keel::testing {
namespace {

struct BenchCase {
  std::string suite;
  std::string only;
  Json identity;
  Strings figures;

  friend std::ostream& operator<<(std::ostream& out, const BenchCase& c) { return out << c.only; }
};

std::vector<BenchCase> bench_cases() {
  return {
      {"window", "window cpu-2k", {{"bench", "window"}, {"shape", "cpu-2k"}}, {"fwd_ms", "fwd_bwd_ms"}},
      {"nsa", "nsa cpu-2k", {{"bench", "nsa"}, {"shape", "cpu-2k"}}, {"fwd_ms", "fwd_bwd_ms"}},
      {"nsa-uniform", "uniform cpu-2k", {{"bench", "nsa-uniform"}, {"shape", "cpu-2k"}}, {"fwd_bwd_ms"}},
      {"nsa-lengths", "nsa cpu-4k", {{"bench", "nsa"}, {"shape", "cpu-4k"}}, {"fwd_bwd_ms"}},
      {"vae", "teacher-forced 32", {{"bench", "vae/teacher-forced"}, {"batch", 32}}, {"step_ms"}},
      {"vae", "scheduled-sampling 32", {{"bench", "vae/scheduled-sampling"}, {"batch", 32}}, {"step_ms"}},
      {"lm", "lm/full 256", {{"bench", "lm/full"}, {"tokens", 256}}, {"tokens_s", "peak_gib"}},
      {"lm", "lm/nsa 256", {{"bench", "lm/nsa"}, {"tokens", 256}}, {"tokens_s", "peak_gib"}},
      {"decode", "decode 256", {{"bench", "decode"}, {"context", 256}}, {"eager_ms"}},
      {"decode", "decode/0.6b", {{"bench", "decode/0.6b"}}, {"token_ms"}},
      {"generate", "generate/default", {{"bench", "generate/default"}}, {"tokens_s"}},
      {"finetune", "finetune/lora", {{"bench", "finetune/lora"}}, {"tokens_s", "peak_gib"}},
      {"checkpoint", "checkpoint", {{"bench", "checkpoint"}}, {"stall_s", "load_s"}},
      {"forecast", "toto 7", {{"bench", "forecast/toto"}, {"series", 7}}, {"forecast_ms"}},
      {"forecast", "kronos", {{"bench", "forecast/kronos"}, {"paths", 10}}, {"forecast_ms"}},
      {"guards", "language_model", {{"bench", "guards"}, {"task", "language_model"}}, {"overhead_percent"}},
  };
}

std::string bench_case_name(const ::testing::TestParamInfo<BenchCase>& info) { return camel_case(info.param.only); }

using BenchSuite = ProgramWith<BenchCase>;
INSTANTIATE_TEST_SUITE_P(Cpu, BenchSuite, ::testing::ValuesIn(bench_cases()), bench_case_name);

TEST_P(BenchSuite, PrintsALineWithTheKeysOfTheContract) {
  const BenchCase& expected = GetParam();
  const ChildResult result = keel("bench --json " + expected.suite + device(), {"--only", expected.only});
  ASSERT_TRUE(exits(result, 0));
  const std::vector<Json> lines = json_lines(result.out);
  ASSERT_EQ(lines.size(), 1) << result.out;
  for (const auto& item : expected.identity.items()) EXPECT_EQ(lines[0].at(item.key()), item.value());
  for (const std::string& figure : expected.figures) EXPECT_TRUE(lines[0].at(figure).is_number()) << figure;
}

using Bench = Program;

TEST_F(Bench, AnUnknownSuiteOrCaseExits2) {
  EXPECT_TRUE(exits(keel("bench attention" + device()), 2, {"attention", "window"}));
  EXPECT_TRUE(exits(keel("bench window --only absent" + device()), 2, {"matches no case"}));
}

TEST_F(Bench, ProfileWritesATrace) {
  ASSERT_TRUE(exits(keel("bench window --only cpu-2k --profile traces" + device()), 0));
  EXPECT_FALSE(json("traces/window-cpu-2k.json").at("traceEvents").empty());
}

}  // namespace
}  // namespace keel::testing
