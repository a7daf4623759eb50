#include "report/page.hpp"

#include "support/files.hpp"

namespace keel::testing {
namespace {

TEST(ReportPage, KeepsAUsersTextOutOfItsMarkup) {
  const std::string html = report::page(R"({"name": "</script><img src=x>"})");
  const TempFolder folder;
  EXPECT_NO_THROW(report::require_replaceable(folder.write("page", html), "--out"));
  EXPECT_THAT(html, AllOf(HasSubstr("img src=x"), ::testing::Not(HasSubstr("<img src=x"))));
  EXPECT_THROW(report::require_replaceable(folder.write("notes", "<!doctype html><title>My notes</title>"), "--out"),
               InputError);
}

}  // namespace
}  // namespace keel::testing
