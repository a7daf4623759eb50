#pragma once

#include <deque>

#include "support/ports.hpp"
#include "support/program.hpp"

namespace keel::testing {

/// Several ranks on loopback. It plays the launcher itself, so as to see how each rank ends.
class Ranks : public ProgramWith<std::string> {
 protected:
  static constexpr const char* kEndless = "--set train.steps=1000000 --set train.eval_every=0 ";

  void SetUp() override {
    Program::SetUp();
    if (!on_gpu() && KEEL_WITH_GLOO == 0) GTEST_SKIP() << "needs a build with Gloo";
  }

  /// Starts a rank for each of `lines`, in a job of `size` or else of that many.
  std::deque<Child> start(const Strings& lines, size_t size = 0) {
    const int port = free_port();
    std::deque<Child> ranks;
    for (const std::string& line : lines) {
      prefix = words_of(concat("RANK=", ranks.size(), " WORLD_SIZE=", size > 0 ? size : lines.size(),
                               " TORCHELASTIC_RUN_ID=test MASTER_ADDR=127.0.0.1 MASTER_PORT=", port));
      // NCCL lets ranks share a GPU only if it takes them for different machines.
      if (on_gpu())
        prefix =
            prefix +
            words_of(concat("LOCAL_RANK=0 LOCAL_WORLD_SIZE=1 NCCL_SOCKET_IFNAME=lo NCCL_IB_DISABLE=1 NCCL_HOSTID=rank",
                            ranks.size()));
      ranks.emplace_back(command(line));
    }
    prefix.clear();
    return ranks;
  }

  /// How rank 0 ends. All must end with its code.
  static ChildResult outcome(std::deque<Child>& ranks) {
    ChildResult first = ranks[0].wait(kPatienceSeconds);
    for (size_t i = 1; i < ranks.size(); ++i) {
      const ChildResult other = ranks[i].wait(kPatienceSeconds);
      EXPECT_TRUE(exits(other, first.exit_code)) << "rank " << i;
      EXPECT_EQ(other.out + (other.exit_code == 0 ? other.err : ""), "") << "rank " << i;
    }
    return first;
  }

  ChildResult launch(const Strings& lines) {
    std::deque<Child> ranks = start(lines);
    return outcome(ranks);
  }

  ChildResult launch(size_t size, const std::string& line) { return launch(Strings(size, line)); }

  /// Sums are taken in another order, so their last digits differ.
  void expect_same_metrics(const std::string& run, const std::string& reference) const {
    const std::vector<Json> found = metrics(run);
    const std::vector<Json> expected = metrics(reference);
    ASSERT_EQ(found.size(), expected.size());
    for (size_t line = 0; line < found.size(); ++line) {
      const Json values = found[line].flatten();
      const Json wanted = expected[line].flatten();
      ASSERT_EQ(project_keys(values), project_keys(wanted));
      for (const auto& item : wanted.items()) {
        const std::string place = concat("line ", line + 1, item.key());
        if (item.value().is_number_float()) {
          const double value = item.value();
          EXPECT_NEAR(values[item.key()].get<double>(), value, 1e-5 * std::abs(value) + 1e-7) << place;
        } else {
          EXPECT_EQ(values[item.key()], item.value()) << place;
        }
      }
    }
  }

  [[nodiscard]] bool has_logged(int64_t lines) const {
    return has("run/metrics.jsonl") && std::ranges::count(text("run/metrics.jsonl"), '\n') >= lines;
  }
};

}  // namespace keel::testing
