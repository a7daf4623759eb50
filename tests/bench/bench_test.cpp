#include "bench/bench.hpp"

#include "support/tensors.hpp"

namespace keel::testing {
namespace {

TEST(Bench, WarmsUpAndThenTakesTheMedianOfTheChosenCases) {
  bench::Bench bench({.only = {"long"}}, {.device = "cpu"});
  EXPECT_FALSE(bench.begin("window short"));
  EXPECT_TRUE(bench.begin("window long"));
  int calls = 0;
  bench.step_ms([&] { ++calls; }, 2, 3);
  EXPECT_EQ(calls, 5);
  EXPECT_EQ(bench::median({9, 1, 4}), 4);
}

}  // namespace
}  // namespace keel::testing
