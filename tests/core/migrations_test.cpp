#include "core/migrations.hpp"

#include "support/files.hpp"

namespace keel::testing {
namespace {

TEST(Migrations, ATableOfTcGetsItsTargetAndListsOfValues) {
  const Format format{"keel-table", 2};
  const Json table =
      format.parse(R"({"format": "keel-table", "version": 1, "rows": [[2, "Mg1B2", 39, "val"]]})", "old");
  EXPECT_EQ(table.at("version"), 2);
  EXPECT_EQ(table.at("targets").at(0).at("unit"), "K");
  EXPECT_EQ(table.at("rows"), Json::parse(R"([[2, "Mg1B2", [39], "val"]])"));
  EXPECT_EQ(format.parse(table.dump(), "new"), table);
  for (const char* rows : {"[[2]]", "[7]", "7"}) {
    const std::string damaged = concat(R"({"format": "keel-table", "version": 1, "rows": )", rows, "}");
    EXPECT_THAT(error_of([&] { std::ignore = format.parse(damaged, "old"); }), HasSubstr("old is damaged"));
  }
}

}  // namespace
}  // namespace keel::testing
