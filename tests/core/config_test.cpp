#include "core/config.hpp"

#include "support/files.hpp"

namespace keel::testing {
namespace {

double read_lr(const std::string& yaml, const std::vector<std::string>& overrides = {}) {
  Config config = Config::parse(yaml, "c.yaml", overrides);
  const double lr = config.number("train.lr", 0.5, kPositive);
  config.integer("train.steps", 10, 1);
  config.flag("train.graphs", true);
  config.word("train.precision", "fp32", {"fp32", "bf16"});
  config.finish();
  return lr;
}

std::string refusal(const std::string& yaml, const std::vector<std::string>& overrides = {}) {
  return error_of([&] { read_lr(yaml, overrides); });
}

TEST(Config, ReadsScientificNotationAndDefaults) {
  EXPECT_EQ(read_lr("train:\n  lr: 1e-4\n  steps: 1e5\n"), 1e-4);
  EXPECT_EQ(read_lr("train:\n"), 0.5);
}

TEST(Config, OverridesWinAndAreCheckedToo) {
  EXPECT_EQ(read_lr("train: {lr: 1}", {"train.lr=2", "train.lr=3e-3"}), 3e-3);
  EXPECT_THAT(refusal("train: {lr: 1}", {"train.lt=2"}), AllOf(HasSubstr("--set train.lt=2"), HasSubstr("'train.lr'")));
  EXPECT_THAT(refusal("train: {lr: 1}", {"train.lr"}), HasSubstr("expected key=value"));
}

TEST(Config, WordsAndFlagsMayBeInAnyCase) {
  Config config = Config::parse("{recovery: ROLLBACK, strict: tRUE, other: ROLBACK}", "c.yaml");
  EXPECT_EQ(config.word("recovery", "off", {"off", "rollback"}), "rollback");
  EXPECT_TRUE(config.flag("strict", false));
  EXPECT_EQ(config.resolved_yaml(), "recovery: rollback\nstrict: true\n");
  EXPECT_THAT(error_of([&] { config.word("other", "off", {"off", "rollback"}); }), HasSubstr("nearest: rollback"));
}

TEST(Config, AFallbackServesOnlyAKeyThatIsNotGivenAndNeedNotBeRead) {
  Config config = Config::parse("a: 1", "c.yaml", {"b=2"});
  config.fall_back_on({"a=7", "b=7", "c=7", "unread=7"}, "an earlier run");
  for (const auto& [key, value] : {std::pair{"a", 1}, {"b", 2}, {"c", 7}}) {
    EXPECT_EQ(config.integer(key, 0, 0), value);
    EXPECT_EQ(config.is_overridden(key), value == 2);
  }
  EXPECT_NO_THROW(config.finish());
}

TEST(Config, UnknownKeyNamesLineAndNearestKey) {
  EXPECT_THAT(refusal("train:\n  lr: 1\n  stpes: 3\n"), AllOf(HasSubstr("c.yaml:3"), HasSubstr("'train.steps'")));
  EXPECT_THAT(refusal("precision: bf16\n"), HasSubstr("'train.precision'"));
}

TEST(Config, DuplicateKeyNamesBothLines) {
  EXPECT_THAT(refusal("train:\n  lr: 1\n  lr: 2\n"), AllOf(HasSubstr("c.yaml:3"), HasSubstr("c.yaml:2")));
  EXPECT_THAT(refusal("train:\n  lr: 1\ntrain.lr: 2\n"), HasSubstr("duplicate key 'train.lr'"));
}

TEST(Config, WrongTypeOrRangeIsRefused) {
  for (const char* line : {"lr: fast", "lr: 0", "lr: .nan", "lr: inf", "lr: '1'", "lr: [1]", "lr:", "lr: 0,1",
                           "steps: 1.5", "steps: 0", "steps: 99999999999", "graphs: maybe", "precision: bf61"}) {
    EXPECT_THAT(refusal(concat("train:\n  ", line, "\n")), AllOf(HasSubstr("c.yaml:2"), HasSubstr("expected"))) << line;
  }
  EXPECT_THAT(refusal("train: 3\n"), HasSubstr("a section"));
}

TEST(Config, BrokenYamlIsRefused) {
  EXPECT_THAT(refusal("train: [1\n"), HasSubstr("not valid YAML"));
  EXPECT_THAT(refusal("```yaml\ntrain: {}\n```\n"), HasSubstr("remove the ``` lines"));
  EXPECT_THAT(refusal("task:\u00a0x\ntrain:\n  lr: 1\n"), HasSubstr("no-break spaces"));
  EXPECT_THAT(refusal(""), HasSubstr("key: value"));
  EXPECT_THAT(refusal("a: 1\n---\nb: 2\n"), HasSubstr("one YAML document"));
}

TEST(Config, AliasesCannotExpandWithoutEnd) {
  EXPECT_THAT(refusal("a: &a\n  b: *a\n"), HasSubstr("levels deep"));
  std::string yaml = "k0: &k0 1\n";
  for (int level = 1; level < 7; ++level) {
    yaml += concat("k", level, ": &k", level, "\n");
    for (int i = 0; i < 20; ++i) yaml += concat("  m", i, ": *k", level - 1, "\n");
  }
  EXPECT_THAT(refusal(yaml), HasSubstr("aliases"));
}

TEST(Config, ResolvedYamlReadsBackTheSame) {
  const auto read = [](Config config) {
    config.number("a.b.rate", 1, kPositive);
    config.text("name", "");
    config.texts("a.files");
    config.finish();
    return config;
  };
  const Config first = read(Config::parse("a: {b: {rate: 1e-7}, files: [x, 'y: \"z\"']}\nname: 'é #1'", "c.yaml"));
  EXPECT_THAT(first.resolved_yaml(), HasSubstr("rate: 1.0e-07"));
  EXPECT_EQ(read(Config::parse(first.resolved_yaml(), "again")).resolved(), first.resolved());
}

TEST(Config, LoadsWhatWindowsEditorsSave) {
  const TempFolder folder;
  std::string utf16 = "\xff\xfe";
  for (const char letter : std::string("lr: 2\r\n")) utf16.append({letter, '\0'});
  for (const std::string& bytes : {utf16, std::string("\xef\xbb\xbflr: 2\r\n"), std::string("# \xb5\rlr: 2")}) {
    EXPECT_EQ(Config::load(folder.write("c.yaml", bytes)).number("lr", 1, kPositive), 2);
  }
}

}  // namespace
}  // namespace keel::testing
