#include "support/program.hpp"

namespace keel::testing {
namespace {

/// keel-featurize holds little else than its table, so a limit on its address space is one on that.
class LargeTables : public Program {
 protected:
  LargeTables() { prefix = {"prlimit", concat("--as=", 100 << 20)}; }

  [[nodiscard]] fs::path program() const override { return Program::program().parent_path() / "keel-featurize"; }

  void write_rows(int count) const {
    std::string table = "formula,a,b,c\n";
    for (int i = 0; i < count; ++i) table += "MgB2,1,2,3\n";
    folder.write("t.csv", table);
  }
};

TEST_F(LargeTables, OnePastTheLimitIsRefusedBeforeItIsHeld) {
  write_rows(1'000'001);
  EXPECT_TRUE(exits(keel("t.csv"), 2, {"t.csv has more than 1,000,000 rows"}));
}

TEST_F(LargeTables, OneThatDoesNotFitIsNamed) {
  write_rows(600'000);
  EXPECT_TRUE(exits(keel("t.csv"), 2, {"t.csv does not fit into the memory"}));
}

}  // namespace
}  // namespace keel::testing
