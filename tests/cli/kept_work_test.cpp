// What users do to a run's folder and to the weights that it started from, and what must survive it.

#include <csignal>

#include "support/program.hpp"

namespace keel::testing {
namespace {

class KeptWork : public Program {
 protected:
  /// Every file's name and content.
  [[nodiscard]] std::map<fs::path, std::string> contents(const std::string& run) const {
    std::map<fs::path, std::string> files;
    for (const auto& entry : fs::recursive_directory_iterator(folder / run)) {
      if (entry.is_regular_file()) files[entry.path()] = read_file(entry.path());
    }
    return files;
  }

  /// Makes `run` an import of a model with this seed.
  void import_model(const std::string& run, int seed) const {
    ASSERT_TRUE(
        exits(train("lm", "source", concat("--overwrite --set model.attention=full --set train.seed=", seed)), 0));
    ASSERT_TRUE(exits(keel("export source --overwrite --out model"), 0));
    ASSERT_TRUE(exits(keel("import model --out " + run), 0));
  }

  [[nodiscard]] ChildResult tune(const std::string& config, const std::string& run,
                                 const std::string& more = "") const {
    return keel(concat("train ", config, "/config.yaml --out ", run, device(), " --set data.synthetic_documents=50",
                       " --set train.steps=3 --set train.warmup_steps=1 --set train.log_every=1 ", more));
  }
};

TEST_F(KeptWork, ALiveRunWhoseFolderIsMovedOrRemovedHarmsNoRunThatTakesItsPlace) {
  for (const bool moves : {true, false}) {
    const std::string endless = "--set train.steps=1000000 --set train.eval_every=0 --set train.checkpoint_every=3 ";
    Child first(command(training("lm", "run", endless)));
    ASSERT_TRUE(eventually([&] { return has("run/checkpoints") && !files_in("run/checkpoints").empty(); }));
    first.send(SIGSTOP);
    fs::rename(folder / "run", folder / (moves ? "moved" : "removed"));
    fs::remove_all(folder / "removed");
    ASSERT_TRUE(exits(train("vae", "run", "--set train.checkpoint_every=1"), 0));
    folder.write("run/HALT", "");
    const auto second = contents("run");
    first.send(SIGCONT);
    EXPECT_TRUE(exits(first.wait(kPatienceSeconds), 5, {moves ? "the move of its folder" : "run was removed"}));
    EXPECT_EQ(contents("run"), second);
    fs::remove_all(folder / "run");
    if (!moves) continue;
    const int last = metrics("moved").back().at("step");
    EXPECT_TRUE(exits(train("lm", "moved", concat(endless, "--resume --stop-after ", last + 1)), 0,
                      {concat("resuming after step ", last)}));
  }
}

TEST_F(KeptWork, AMovedImportTunesTheWeightsAndTheTokenizerBesideItsConfig) {
  import_model("base", 1);
  ASSERT_TRUE(exits(tune("base", "expected"), 0));
  fs::rename(folder / "base", folder / "moved");
  ASSERT_TRUE(exits(tune("moved", "alone"), 0));
  EXPECT_EQ(losses("alone"), losses("expected"));

  import_model("base", 2);
  folder.write("base/tokenizer.json", "another's");
  ASSERT_TRUE(exits(tune("moved", "beside"), 0, {"moved/checkpoints/step-0", "moved/tokenizer.json"}));
  EXPECT_EQ(losses("beside"), losses("expected"));
}

TEST_F(KeptWork, ARunWithoutACheckpointStartsAgainFromTheWeightsThatItKept) {
  import_model("base", 1);
  const Strings kinds{"--set lora.rank=0", "--set lora.rank=2", "--set lora.rank=2 --set train.init_from=whole-1"};
  for (size_t i = 0; i < kinds.size(); ++i) {
    ASSERT_TRUE(exits(tune("base", concat("whole-", i), kinds[i] + " --set train.lr=1e-2"), 0));
    fs::copy(folder / concat("whole-", i), folder / concat("run-", i), fs::copy_options::recursive);
  }
  const std::vector<std::vector<Json>> expected{metrics("whole-0"), metrics("whole-1"), metrics("whole-2")};
  fs::remove_all(folder / "whole-1");
  for (const bool is_replaced : {false, true}) {
    fs::remove_all(folder / "base");
    if (is_replaced) import_model("base", 2);
    for (size_t i = 0; i < kinds.size(); ++i) {
      const std::string run = concat("run-", i);
      fs::remove_all(folder / run / "checkpoints");
      ASSERT_TRUE(exits(tune(run, run, "--resume"), 0, {"using those that " + run + " has kept"}));
      EXPECT_EQ(metrics(run), expected[i]);
    }
  }
}

TEST_F(KeptWork, GoingOnFromAdaptersKeepsTheirAlpha) {
  import_model("base", 1);
  ASSERT_TRUE(exits(tune("base", "first", "--set lora.rank=4 --set lora.alpha=64 --set train.lr=3e-3"), 0));
  const std::string next = "--set lora.rank=4 --set train.init_from=first ";
  ASSERT_TRUE(exits(tune("base", "next", next + "--stop-after 1"), 0));
  EXPECT_EQ(losses("next").front(), losses("first").back());
  ASSERT_TRUE(exits(tune("base", "next", next + "--resume"), 0));
  EXPECT_THAT(text("next/config.yaml"), HasSubstr("alpha: 64"));
}

TEST_F(KeptWork, OverwritingRemovesNoFileOfTheUsersAndNoInput) {
  ASSERT_TRUE(exits(train("vae", "run"), 0));
  fs::copy(folder / "run/checkpoints/step-6", folder / "run/checkpoints/my-best");
  folder.write("run/tokenizer.json", "mine");
  const auto before = contents("run");
  EXPECT_TRUE(exits(train("vae", "run", "--overwrite --set data.path=run/table.json"), 2,
                    {"--overwrite would remove run/table.json"}));
  EXPECT_EQ(contents("run"), before);
  ASSERT_TRUE(exits(train("vae", "run", "--overwrite --set train.steps=2"), 0));
  EXPECT_THAT(files_in("run/checkpoints"), ElementsAre("my-best", "step-2"));
  EXPECT_EQ(text("run/tokenizer.json"), "mine");

  import_model("base", 1);
  ASSERT_TRUE(exits(tune("base", "tuned"), 0));
  const std::string sums = checksums("tuned", 3);
  ASSERT_TRUE(exits(tune("tuned", "tuned", "--overwrite"), 0));
  EXPECT_EQ(checksums("tuned", 3), sums);
  EXPECT_EQ(text("tuned/tokenizer.json"), text("base/tokenizer.json"));
  fs::remove_all(folder / "base");
  EXPECT_TRUE(exits(tune("tuned", "tuned", "--overwrite"), 2, {"these weights lie in tuned itself"}));
  EXPECT_EQ(checksums("tuned", 3), sums);
}

TEST_F(KeptWork, ARunThatTakesNoStepKeepsItsConfig) {
  ASSERT_TRUE(exits(train("lm", "run"), 0));
  const std::string config = text("run/config.yaml");
  EXPECT_TRUE(exits(train("lm", "run", "--resume --set train.lr=1e-5"), 0, {"keeps its config"}));
  EXPECT_EQ(text("run/config.yaml"), config);
}

}  // namespace
}  // namespace keel::testing
