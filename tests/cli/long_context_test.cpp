#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/program.hpp"

namespace keel::testing {
namespace {

using LongContext = ProgramWith<std::string>;
KEEL_ON_BOTH_DEVICES(LongContext, "false", "true");

TEST_P(LongContext, PositionsCountWithinEachDocumentAndTheirLossesAddUp) {
  ASSERT_TRUE(exits(train("lm", "run", "--set data.separate_documents=" + GetParam()), 0));
  folder.write("two.jsonl", "{\"text\": \"abcde\"}\n{\"text\": \"0123456789\"}\n");
  const ChildResult result = keel("eval run --data two.jsonl --by-position --json" + device());
  ASSERT_TRUE(exits(result, 0));
  std::vector<std::array<int, 3>> pools;
  double nats = 0;
  for (const Json& line : json_lines(result.out)) {
    pools.push_back({line.at("first_position"), line.at("position"), line.at("tokens")});
    nats += line.at("loss").get<double>() * line.at("tokens").get<double>();
  }
  // The first document has positions up to 6, with its end token. Nothing follows that of the second.
  using Pool = std::array<int, 3>;
  EXPECT_THAT(pools, ElementsAre(Pool{1, 1, 2}, Pool{2, 2, 2}, Pool{3, 4, 4}, Pool{5, 8, 6}, Pool{9, 16, 2}));
  EXPECT_NEAR(nats / 16, Json::parse(keel("eval run --data two.jsonl --json" + device()).out).at("loss").get<double>(),
              1e-4);
}

TEST_P(LongContext, AModelThatCannotCopyFindsNoKeyAndLimitsAreNamed) {
  ASSERT_TRUE(exits(train("lm", "run", "--set model.max_length=200 --set data.separate_documents=" + GetParam()), 0));
  const ChildResult result = keel("eval --passkey 120,150 run --trials 3 --json" + device());
  ASSERT_TRUE(exits(result, 0));
  EXPECT_EQ(json_lines(result.out).at(1),
            Json::parse(R"({"length": 150, "trials": 3, "passkey_accuracy": 0, "by_depth": [0, 0, 0]})"));
  for (const auto& [flags, message] : {std::pair{"--passkey 201", "--set model.max_length=201"},
                                       {"--passkey 200", "name a longer text with --data"},
                                       {"--passkey 50", "alone take"},
                                       {"--by-position --baseline b.json", "excludes"}})
    EXPECT_TRUE(exits(keel(concat("eval run ", flags, device())), 2, {message}));
}

TEST_P(LongContext, TheChosenBlocksHoldAllMassUntilTheyRunOut) {
  const std::string sizes = "--set model.max_length=900 --set model.nsa.selected=3 --set model.nsa.block=64 ";
  ASSERT_TRUE(exits(train("lm", "run", sizes + "--set data.separate_documents=" + GetParam()), 0));
  folder.write("long.txt", std::string(900, 'a'));
  const ChildResult result = keel("eval run --data long.txt --attention-mass 192,900 --json" + device());
  ASSERT_TRUE(exits(result, 0));
  const std::vector<Json> lines = json_lines(result.out);
  EXPECT_NEAR(lines.at(0).at("attention_mass").get<double>(), 1, 1e-5);
  EXPECT_NEAR(lines.at(1).at("attention_mass").get<double>(), 0.26, 0.06);  // 160 of 640 keys, if all are alike.
  EXPECT_TRUE(exits(keel("eval run --data long.txt --attention-mass 901" + device()), 2, {"model.max_length=901"}));
}

using LongContextResults = Program;

// The first eval finds a named pipe in place of the stored results, and waits there until the second has ended.
TEST_F(LongContextResults, OfTwoEvalsAtOnceAreBothKept) {
  ASSERT_TRUE(exits(train("lm", "run", "--set model.max_length=200"), 0));
  const fs::path file = folder / "run/long_context.json";
  ASSERT_EQ(mkfifo(file.c_str(), 0600), 0);
  Child first(command("eval run --by-position" + device()));
  int writer = -1;
  ASSERT_TRUE(eventually([&] {
    writer = open(file.c_str(), O_WRONLY | O_NONBLOCK | O_CLOEXEC);
    return writer >= 0;
  }));
  fs::remove(file);
  EXPECT_TRUE(exits(keel("eval run --passkey 120 --trials 1" + device()), 0));
  const std::string none = R"({"format": "keel-long-context", "version": 1})";
  EXPECT_EQ(write(writer, none.data(), none.size()), std::ssize(none));
  close(writer);
  ASSERT_TRUE(exits(first.wait(kPatienceSeconds), 0));
  EXPECT_THAT(project_keys(json("run/long_context.json")), IsSupersetOf({"by_position", "passkey"}));
}

}  // namespace
}  // namespace keel::testing
