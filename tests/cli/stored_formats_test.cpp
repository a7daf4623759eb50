// tests/fixtures holds runs of each stored format. They are never written again: what users stored must go on opening.
// Each that was trained stopped at step 3 of 4, on --inject bad-token@3.

#include "support/program.hpp"

namespace keel::testing {
namespace {

class StoredRun : public ProgramWith<std::string> {
 protected:
  StoredRun() { fs::copy(source_path("tests/fixtures") / GetParam(), folder / "old", fs::copy_options::recursive); }
};
INSTANTIATE_TEST_SUITE_P(All, StoredRun, ::testing::Values("version-1/vae", "version-1/lm", "two-ranks"),
                         named_by_value);

TEST_P(StoredRun, EvaluatesAsItDidThen) {
  const ChildResult result = keel("eval old --json --device cpu");
  ASSERT_TRUE(exits(result, 0));
  const double then = losses("old").back();
  EXPECT_NEAR(Json::parse(result.out).at("loss").get<double>(), then, 1e-5 * then);
}

TEST_P(StoredRun, ReplaysItsCrashAndResumes) {
  EXPECT_TRUE(exits(keel("replay old/crashes/step-3"), 0, {"token_bounds at step 3"}));
  EXPECT_TRUE(exits(keel("train old/config.yaml --out old --resume --device cpu"), 0, {"resuming after step 2"}));
  EXPECT_TRUE(has("old/checkpoints/step-4/model.safetensors"));
}

using StoredImport = Program;

TEST_F(StoredImport, EvaluatesAsItDidThenAndFineTunes) {
  fs::copy(source_path("tests/fixtures/imported"), folder / "old", fs::copy_options::recursive);
  folder.write("text.txt", "The fox hid a key by the mill.\n");
  const ChildResult result = keel("eval old --data text.txt --json --device cpu");
  ASSERT_TRUE(exits(result, 0));
  EXPECT_NEAR(Json::parse(result.out).at("loss").get<double>(), 5.2478145, 5e-5);
  EXPECT_TRUE(exits(keel("train old/config.yaml --out new --set data.path=text.txt --stop-after 1 --device cpu"), 0,
                    {"starting from the weights"}));
}

}  // namespace
}  // namespace keel::testing
