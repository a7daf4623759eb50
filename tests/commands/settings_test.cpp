#include "cli/program.hpp"
#include "commands/shipped_configs.hpp"
#include "core/process.hpp"
#include "support/jobs.hpp"

namespace keel::testing {
namespace {

commands::Settings settings_of(const char* yaml, const Strings& overrides = {}) {
  return commands::Settings(Config::parse(yaml, "test.yaml", overrides));
}

TEST(Settings, ABadOverrideIsNamed) {
  const auto refusal = [](const char* setting) { return error_of([&] { settings_of(kSmallLm, {setting}); }); };
  EXPECT_THAT(refusal("train.step=3"), AllOf(HasSubstr("--set"), HasSubstr("train.steps")));
  EXPECT_THAT(refusal("train.steps"), AllOf(HasSubstr("--set"), HasSubstr("=")));
  EXPECT_THAT(refusal("train.steps=0"), HasSubstr("train.steps"));
  EXPECT_THAT(refusal("guards.non_finite_loss=warn"), AllOf(HasSubstr("stop"), HasSubstr("skip")));
}

TEST(Settings, EveryShippedConfigIsValid) {
  Strings names;
  for (const auto& file : fs::directory_iterator(source_path("configs"))) {
    names.push_back(file.path().stem());
    EXPECT_NO_THROW(commands::Settings(Config::load(file.path()))) << file.path();
  }
  EXPECT_THAT(names, ::testing::IsSupersetOf({"quickstart", "supercon", "lm-tiny", "lm-nsa"}));
}

TEST(Settings, TheManualNamesEveryKey) {
  const std::string manual = read_file(source_path("docs/configuration.md"));
  for (const commands::TaskSpec* task : commands::registered_tasks()) {
    const commands::Settings settings = settings_of(("task: " + task->name).c_str());
    ASSERT_GT(settings.config.resolved().size(), 50);
    for (const auto& [key, value] : settings.config.resolved())
      EXPECT_NE(manual.find("`" + key + "`"), std::string::npos) << "docs/configuration.md lacks " << key;
  }
}

TEST(Settings, OnlyAStoredRunCanHaveTheFormerEnsemble) {
  EXPECT_THAT(error_of([] { settings_of(kSmallVae, {"model.tc_ensemble.members=2"}); }), HasSubstr("unknown key"));
  for (const std::string run : {"vae", "vae-ensemble"}) {
    const commands::Settings stored(commands::config_as_stored(source_path("tests/fixtures/release-0.1") / run));
    EXPECT_EQ(stored.config.resolved_yaml().find("  tc_ensemble:\n") != std::string::npos, run == "vae-ensemble");
  }
}

/// What the command line prints, without a process.
std::string printed(Strings words) {
  std::vector<char*> arguments;
  for (std::string& word : words) arguments.push_back(word.data());
  ::testing::internal::CaptureStdout();
  EXPECT_EQ(cli::parse_and_run(static_cast<int>(arguments.size()), arguments.data()), 0);
  return ::testing::internal::GetCapturedStdout();
}

TEST(CommandLine, EveryCommandsHelpHasAnExample) {
  std::string overview = printed({"keel", "--help"});
  overview.erase(0, overview.find("Subcommands:\n"));
  std::istringstream lines(overview.substr(0, overview.find("\n\n")));
  Strings names;
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with("  ") && line[2] != ' ') names.push_back(line.substr(2, line.find(' ', 2) - 2));
  }
  EXPECT_THAT(names, ::testing::IsSupersetOf({"train", "eval", "generate", "import", "replay", "doctor", "bench"}));
  for (const std::string& name : names)
    EXPECT_THAT(printed({"keel", name, "--help"}), ::testing::ContainsRegex("Example:\n *keel " + name + " "));
}

}  // namespace
}  // namespace keel::testing
