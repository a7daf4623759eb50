#include "report/page.hpp"

#include "support/files.hpp"

namespace keel::testing {
namespace {

TEST(ReportPage, KeepsAUsersTextOutOfItsMarkup) {
  const std::string html = report::page(R"({"name": "</script><img src=x>"})");
  EXPECT_TRUE(report::is_page(html));
  EXPECT_THAT(html, AllOf(HasSubstr("img src=x"), ::testing::Not(HasSubstr("<img src=x"))));
  EXPECT_FALSE(report::is_page("<!doctype html><title>My notes</title>"));
}

}  // namespace
}  // namespace keel::testing
