// tests/fixtures/version-N holds runs that a keel of that format version wrote. They are never written again: what
// users stored must go on opening. Each stopped at step 3 of 4, on --inject bad-token@3.

#include "support/program.hpp"

namespace keel::testing {
namespace {

class StoredRun : public ProgramWith<std::string> {
 protected:
  StoredRun() {
    fs::copy(source_path("tests/fixtures/version-1") / GetParam(), folder / "old", fs::copy_options::recursive);
  }
};
INSTANTIATE_TEST_SUITE_P(Version1, StoredRun, ::testing::Values("vae", "lm"), named_by_value);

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

}  // namespace
}  // namespace keel::testing
