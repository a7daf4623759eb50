#include "support/files.hpp"

namespace keel::testing {
namespace {

TEST(Files, StagedFolderAppearsOnlyOnCommit) {
  const TempFolder folder;
  const auto stage = [&](const std::string& content, bool commit) {
    StagedPath staged(folder / "target");
    make_folders(staged.path());
    write_file(staged.path() / "file", content);
    if (commit) staged.commit();
  };
  stage("abandoned", false);
  EXPECT_TRUE(fs::is_empty(folder.path()));
  stage("first", true);
  stage("abandoned", false);
  EXPECT_EQ(read_file(folder / "target/file"), "first");
  stage("second", true);
  EXPECT_EQ(read_file(folder / "target/file"), "second");
  EXPECT_EQ(std::distance(fs::directory_iterator(folder.path()), {}), 1);
}

TEST(Files, FailuresNameTheFile) {
  const TempFolder folder;
  EXPECT_THAT(error_of([&] { read_file(folder / "absent"); }), HasSubstr("absent: No such file"));
  EXPECT_THAT(error_of([&] { read_file(folder.path()); }), HasSubstr("directory"));
  EXPECT_THAT(error_of<WriteError>([] { OutputFile("/dev/full", OutputFile::Mode::append).write("x"); }),
              HasSubstr("/dev/full: No space left"));
}

TEST(Files, AFolderHasOneWriter) {
  const TempFolder folder;
  {
    const FolderLock lock(folder.path());
    EXPECT_THAT(error_of([&] { const FolderLock second(folder.path()); }), HasSubstr("another process"));
  }
  EXPECT_NO_THROW(FolderLock{folder.path()});
}

}  // namespace
}  // namespace keel::testing
