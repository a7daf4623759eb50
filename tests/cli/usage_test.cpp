#include "support/files.hpp"

namespace keel::testing {
namespace {

TEST(Usage, VersionNamesLibTorch) {
  EXPECT_THAT(Child({own_executable().parent_path() / "../keel", "--version"}).wait().out, HasSubstr("LibTorch"));
}

}  // namespace
}  // namespace keel::testing
