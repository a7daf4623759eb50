#include <sys/wait.h>

#include <cstdlib>

#include "chem/support.hpp"

namespace keel::chem {
namespace {

using namespace keel::testing;

/// Runs a copy of scripts/get-data in a folder of its own, with a stub for curl that serves the file `served`.
class GetData : public ::testing::Test {
 protected:
  void SetUp() override {
    make_folders(root / "scripts");
    fs::copy_file(source_path("scripts/get-data"), root / "scripts/get-data");
    const fs::path curl = root.write("scripts/curl",
                                     "#!/bin/sh\n"
                                     "echo \"$@\" >curl-arguments\n"
                                     "while [ \"$1\" != --output ]; do shift; done\n"
                                     "cat served >\"$2\"\n");
    fs::permissions(curl, fs::perms::owner_all);
  }

  int run(const std::string& arguments) {
    const std::string command =
        concat("cd ", root.path(), " && PATH=\"$PWD/scripts:$PATH\" scripts/get-data ", arguments, " >output 2>&1");
    const int status = std::system(command.c_str());  // NOLINT(bugprone-command-processor): the script needs a shell
    output = read_file(root / "output");
    return WEXITSTATUS(status);
  }

  TempFolder root;
  std::string output;
};

TEST_F(GetData, RefusesBadUsage) {
  for (const char* arguments : {"", "other", "supercon a b", "supercon --out", "supercon --fast", "supercon absent.csv",
                                "supercon --out scripts"}) {
    EXPECT_EQ(run(arguments), 2) << arguments;
    EXPECT_THAT(output, HasSubstr("get-data: "));
  }
  EXPECT_EQ(run("--help"), 0);
}

TEST_F(GetData, AFailedDownloadLeavesNothing) {
  EXPECT_EQ(run("supercon"), 2);
  EXPECT_THAT(output, AllOf(HasSubstr("download failed"), HasSubstr("LOCAL_COPY")));
  EXPECT_TRUE(fs::is_empty(root / "data"));
}

TEST_F(GetData, AWrongHashKeepsTheOldFile) {
  root.write("served", "name,Tc\n");
  root.write("old.csv", "old");
  for (const char* arguments : {"supercon --out old.csv", "supercon served --out old.csv"}) {
    EXPECT_EQ(run(arguments), 2);
    EXPECT_THAT(output, HasSubstr("SHA-256"));
    EXPECT_EQ(read_file(root / "old.csv"), "old");
  }
}

TEST_F(GetData, TakesALocalCopyOrDownloadsThePinnedFile) {
  const fs::path real = real_data("supercon.csv");
  KEEL_SKIP_WITHOUT(real);
  const std::string bytes = read_file(real);
  root.write("served", bytes);

  ASSERT_EQ(run("supercon served --out 'my data/copy.csv'"), 0) << output;
  EXPECT_TRUE(read_file(root / "my data/copy.csv") == bytes);
  EXPECT_FALSE(fs::exists(root / "curl-arguments"));

  ASSERT_EQ(run("supercon"), 0) << output;
  EXPECT_TRUE(read_file(root / "data/supercon.csv") == bytes);
  EXPECT_THAT(read_file(root / "curl-arguments"), HasSubstr("/Supercon/6e56e577b2239ebb6bebdcaeefc9ba470a3d5ce5/"));
  EXPECT_THAT(output, AllOf(HasSubstr("Stanev"), HasSubstr("CC BY 4.0")));
}

}  // namespace
}  // namespace keel::chem
