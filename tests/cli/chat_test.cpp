#include "support/conversations.hpp"
#include "support/program.hpp"

namespace keel::testing {
namespace {

class Chat : public ProgramWith<std::string> {
 protected:
  static constexpr const char* kChat = "--set data.path=chat.jsonl --set data.chat_template=chat.jinja ";
  static constexpr const char* kByHeart = "--set train.steps=150 --set train.lr=1e-2 --set train.log_every=50 ";

  Chat() {
    folder.write("chat.jinja", kPlainTemplate);
    std::string lines;
    for (int i = 0; i < 20; ++i)
      lines += conversation_line({"sky", "Blue.", "Z", "Air."}) + conversation_line({"MUD", "Wet!"});
    folder.write("chat.jsonl", lines);
  }

  [[nodiscard]] ChildResult piped(const std::string& input, const std::string& line) const {
    return Child(Strings{"sh", "-c", R"(exec "$@" <"$0")", folder.write("input", input)} + command(line + device()))
        .wait(kPatienceSeconds);
  }

  [[nodiscard]] std::string output(const std::string& line, const Strings& verbatim = {}) const {
    const ChildResult result = keel(line + device(), verbatim);
    EXPECT_TRUE(exits(result, 0));
    return result.out;
  }
};

using Chatting = Chat;
KEEL_ON_BOTH_DEVICES(Chatting, "nsa", "full");

TEST_P(Chatting, ATunedModelAnswersAloneInABatchAndInAConversation) {
  const ChildResult trained = train("lm", "run", concat(kChat, kByHeart, "--set model.attention=", GetParam()));
  ASSERT_TRUE(exits(trained, 0, {"38 conversations (", on_gpu() ? "149 as a graph" : "0 as a graph"}));
  EXPECT_THAT(trained.out, HasSubstr("run --chat"));
  EXPECT_THAT(events("run"), IsEmpty());
  fs::remove(folder / "chat.jinja");
  const std::string chat = "generate run --chat --temperature 0";
  EXPECT_EQ(output(chat + " --prompt sky"), "Blue.\n");
  EXPECT_EQ(piped("sky\r\n\nZ", chat).out, "Blue.\nAir.\n");

  folder.write("prompts.jsonl", conversation_line({"sky", "Blue.", "Z"}) + R"({"id": 7, "prompt": "MUD"})");
  const std::vector<Json> lines = json_lines(output(chat + " --prompts prompts.jsonl"));
  ASSERT_EQ(lines.size(), 2);
  EXPECT_EQ(lines[0].at("completion"), "Air.");
  EXPECT_EQ(lines[1], Json({{"id", 7}, {"prompt", "MUD"}, {"completion", "Wet!"}, {"finish_reason", "stop"}}));

  folder.write("choices.jsonl", R"({"prompt": "u:sky\na:", "choices": ["Wet!", "Blue."], "label": 1}
      {"prompt": "u:MUD\na:", "choices": ["Wet!", "Blue."], "label": 1}
      {"prompt": "", "choices": ["u"]})");
  const ChildResult scored = keel("score run choices.jsonl" + device());
  ASSERT_TRUE(exits(scored, 0, {"accuracy 0.5000 (1 of 2"}));
  const std::vector<Json> scores = json_lines(scored.out);
  EXPECT_GT(scores.at(0).at("logprobs").at(1), std::log(0.5));
  EXPECT_LT(scores.at(0).at("logprobs").at(0), std::log(0.1));
  EXPECT_EQ(scores.at(1).at("prediction"), 0);
  EXPECT_LT(scores.at(2).at("logprobs").at(0), 0);
}

TEST_P(Chatting, ChoicesAfterALongPromptScoreAsEachDoesAlone) {
  ASSERT_TRUE(exits(train("lm", "run", "--set model.attention=" + GetParam()), 0));
  std::string prompt;
  for (int i = 0; i < (on_gpu() ? 600 : 60); ++i) prompt += concat(i, " ");
  const Strings choices{"The old fox slept at the mill", "A", "The crow sang near the well, at dusk"};
  std::string rows = Json{{"prompt", prompt}, {"choices", choices}}.dump() + "\n";
  for (const std::string& choice : choices)
    rows += Json{{"prompt", prompt}, {"choices", Json::array({choice})}}.dump() + "\n";
  folder.write("choices.jsonl", rows);
  const std::vector<Json> lines = json_lines(output("score run choices.jsonl --set model.max_length=4096"));
  for (size_t i = 0; i < choices.size(); ++i) {
    const double alone = lines.at(i + 1).at("logprobs").at(0);
    EXPECT_NEAR(lines[0].at("logprobs").at(i), alone, std::abs(alone) * (on_gpu() ? 2e-3 : 1e-5));
  }
}

TEST_P(Chatting, ARepetitionPenaltyCountsThePromptAndTheDrawsOfEachRow) {
  ASSERT_TRUE(exits(train("lm", "run", concat(kByHeart, "--set model.attention=", GetParam())), 0));
  folder.write("prompts.jsonl", "{\"prompt\": \"The fox\"}\n{\"prompt\": \"A\"}\n");
  const std::string greedy = "generate run --temperature 0 --max-tokens 6 --prompts prompts.jsonl ";
  const auto repeats = [](const Json& line) {
    const std::string prompt = line.at("prompt");
    const std::string whole = prompt + line.at("completion").get<std::string>();
    size_t count = 0;
    for (size_t i = prompt.size(); i < whole.size(); ++i) count += whole.find(whole[i]) < i ? 1 : 0;
    return count;
  };
  EXPECT_GT(repeats(json_lines(output(greedy)).at(0)), 0);
  const std::string penalized = output(greedy + "--repetition-penalty 1e6");
  for (const Json& line : json_lines(penalized)) EXPECT_EQ(repeats(line), 0) << line;
  if (!on_gpu()) {
    EXPECT_EQ(output(greedy + "--repetition-penalty 1e6 --no-cache --batch-size 1"), penalized);
  }
}

TEST_F(Chat, ACopyOfTheValidationConversationsIsLeftOut) {
  folder.write("val.jsonl", conversation_line({"fire", "Hot."}));
  folder.write("copy.jsonl", "\r\n" + text("val.jsonl"));
  EXPECT_TRUE(exits(
      train("lm", "run", concat(kChat, "--set data.path=[chat.jsonl,copy.jsonl] --set data.validation_path=val.jsonl")),
      0, {"copy.jsonl is left out of training", ": 40 conversations"}));
}

TEST_P(Chatting, AMixtureResumesExactlyAndReportsEachCorpus) {
  folder.write("books.txt", std::string(3000, 'b'));
  const std::string mixture = concat(kChat, "--set data.path=[books.txt,chat.jsonl] --set data.weights=[1,2] ",
                                     on_gpu() ? "--deterministic " : "", "--set model.attention=", GetParam());
  ASSERT_TRUE(exits(train("lm", "whole", mixture), 0, {"  loss_books ", "  loss_chat "}));
  ASSERT_TRUE(exits(train("lm", "parts", mixture + " --stop-after 3"), 0));
  EXPECT_TRUE(exits(train("lm", "parts", mixture + " --resume --set data.weights=[1,3]"), 2, {"data.weights was"}));
  fs::remove_all(folder / "cache");
  ASSERT_TRUE(exits(train("lm", "parts", mixture + " --resume"), 0));
  EXPECT_EQ(metrics("parts"), metrics("whole"));
  EXPECT_EQ(checksums("parts", 6), checksums("whole", 6));
  const Json measured = Json::parse(output("eval whole --json"));
  for (const char* name : {"loss", "loss_books", "loss_chat"})
    EXPECT_NEAR(measured.at(name), metrics("whole").back().at(name), on_gpu() ? 1e-3 : 0);
}

TEST_F(Chat, CutAndEmptyConversationsAreCountedAndTheCacheNeedsNoPython) {
  const std::string long_turn(100, 'x');
  folder.write("chat.jsonl", conversation_line({"a", "b", long_turn}) + conversation_line({"a", long_turn}) + "\n" +
                                 conversation_line({"unanswered"}) + conversation_line({long_turn, "b"}) +
                                 conversation_line({"c", "d"}));
  const Strings counts{"2 of 5 conversations are cut short by data.sequence_length=80, the first at chat.jsonl:2",
                       "the longest needs 106", "2 of 5 conversations have nothing to learn",
                       "the first at chat.jsonl:4", "2 conversations (2 rows"};
  ASSERT_EQ(Child({"gzip", "--keep", folder / "chat.jsonl"}).wait().exit_code, 0);
  ASSERT_TRUE(exits(train("lm", "first", kChat), 0, counts));
  EXPECT_EQ(Json::parse(output("eval first --json --data chat.jsonl.gz")).at("tokens"), 2 + 75 + 2);

  prefix = {"PATH=" + (folder / "bin").string()};
  ASSERT_TRUE(exits(train("lm", "second", kChat), 0, counts));
  EXPECT_EQ(metrics("second"), metrics("first"));
  for (const auto& entry : fs::recursive_directory_iterator(folder / "cache")) {
    if (entry.path().extension() == ".bin") fs::resize_file(entry, entry.file_size() - 8);
  }
  EXPECT_TRUE(
      exits(train("lm", "third", kChat), 2, {"damaged cache entry", "chat.jsonl:1", "no python3 on the PATH has it"}));

  make_folders(folder / "bin");
  folder.write("bin/python3", "#!/bin/sh\nexec /usr/bin/python3 -S \"$1\" \"$2\" /nonexistent \"$4\"\n");
  fs::permissions(folder / "bin/python3", fs::perms::owner_all);
  EXPECT_TRUE(exits(train("lm", "third", kChat), 2, {"chat.jsonl:1", "need Jinja2", "pip install"}));
}

TEST_F(Chat, ABadTemplateIsNamedWithTheRow) {
  const auto on_mud = [](const std::string& action) {
    return "{% if messages[0].content == 'MUD' %}\n" + action + "{% endif %}" + kPlainTemplate;
  };
  const std::vector<Strings> cases = {
      {"{% for m in messages %}", "chat.jsonl:1", "chat.jinja", "Unexpected end of template"},
      {on_mud("{{ raise_exception('No mud') }}"), "chat.jsonl:2", "No mud (line 2 of the template)"},
      {on_mud("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"), "chat.jsonl:2",
       "has not finished after 5 seconds"},
      {on_mud("{{ messages.__class__.__name__ }}"), "chat.jsonl:2", "unsafe"},
      {"{% for m in messages %}{{ m.content }}{% endfor %}", "chat.jsonl:1", "could not learn to stop"},
  };
  for (const Strings& bad : cases) {
    folder.write("chat.jinja", bad[0]);
    EXPECT_TRUE(exits(train("lm", "run", kChat), 2, {bad.begin() + 1, bad.end()}));
  }
  EXPECT_TRUE(exits(train("lm", "run", "--set data.path=chat.jsonl"), 2, {"chat.jsonl", "data.chat_template=FILE"}));
  EXPECT_FALSE(has("run"));
}

TEST_F(Chat, ABadBatchIsTracedToItsConversationAndReplayed) {
  ASSERT_TRUE(exits(train("lm", "run", concat(kChat, "--inject bad-token@4")), 3, {"chat.jsonl:", ", token 1"}));
  fs::remove(folder / "chat.jinja");
  EXPECT_TRUE(exits(keel("replay run/crashes/step-4"), 0));
}

TEST_F(Chat, CorporaThatDoNotAddUpAreRefused) {
  make_folders(folder / "both");
  folder.write("both/chat.txt", std::string(3000, 'b'));
  fs::copy(folder / "chat.jsonl", folder / "both");
  const std::vector<Strings> cases = {
      {"[both,chat.jsonl] --set data.weights=[1,2,3]", "each of the 2 entries of data.path, found 3"},
      {"[both,chat.jsonl] --set data.weights=[1,-2]", "found '-2'"},
      {"[both/chat.txt,chat.jsonl] --set data.weights=[1,2]", "data.names", "'chat'"},
      {"[both,both/chat.txt] --set data.weights=[1,2]", "both of the corpora both and chat"},
      {"[both,chat.jsonl] --set data.weights=[1,2]", "both text and conversations"},
  };
  for (const Strings& bad : cases)
    EXPECT_TRUE(exits(train("lm", "run", concat(kChat, "--set data.path=", bad[0])), 2, {bad.begin() + 1, bad.end()}));
  ASSERT_TRUE(exits(train("lm", "run", concat(kChat, "--set data.path=both")), 0));
  EXPECT_THAT(project_keys(metrics("run").back()), IsSupersetOf({"loss_text", "loss_conversations"}));
}

TEST_F(Chat, AModelWithAnotherStopTokenStopsAtTheEndItWasTaught) {
  std::string lines;
  for (int i = 0; i < 100; ++i) lines += "{\"text\": \"Q: sky? A: blue.\"}\n";
  folder.write("qa.jsonl", lines);
  const std::string other_stop = "--set data.path=qa.jsonl --set model.stop_tokens=[2] --set model.attention=full";
  ASSERT_TRUE(exits(train("lm", "run", kByHeart + other_stop), 0));
  EXPECT_EQ(output("generate run --temperature 0", {"--prompt", "Q: sky?"}), "Q: sky? A: blue.\n");
  ASSERT_TRUE(exits(keel("export run --out out"), 0));
  EXPECT_EQ(json("out/generation_config.json").at("eos_token_id"), Json({2, 0}));

  folder.write("longer.yaml", text("run/config.yaml"));
  ASSERT_TRUE(
      exits(train("longer", "tuned", "--set train.init_from=run --set data.sequence_length=160 --stop-after 1"), 0));
  EXPECT_THAT(text("tuned/config.yaml"), HasSubstr("max_length: 160\n"));
  EXPECT_TRUE(exits(keel("generate tuned --prompt Q --max-tokens 160"), 2, {"limit of 160"}));
  ASSERT_TRUE(exits(keel("export tuned --out longer"), 0));
  EXPECT_EQ(json("longer/config.json").at("max_position_embeddings"), 160);
}

TEST_F(Chat, PromptsComeFromFilesAndABatchChangesNoSample) {
  ASSERT_TRUE(exits(train("lm", "run", "--set model.attention=window"), 0));
  const std::string huge(131'072, 'a');
  const ChildResult continued =
      piped(huge, "generate run --prompt-file - --max-tokens 4 --set model.max_length=140000");
  ASSERT_TRUE(exits(continued, 0));
  EXPECT_TRUE(continued.out.starts_with(huge));

  const Strings prompts{"The old fox slept at the", "", "A", "The crow"};
  std::string rows;
  for (const std::string& prompt : prompts) rows += Json{{"prompt", prompt}}.dump() + "\n";
  folder.write("prompts.jsonl", rows);
  const std::vector<Json> lines = json_lines(output("generate run --seed 3 --prompts prompts.jsonl --batch-size 3"));
  ASSERT_EQ(lines.size(), prompts.size());
  for (size_t i = 0; i < prompts.size(); ++i) {
    folder.write("prompt.txt", prompts[i]);
    EXPECT_EQ(output("generate run --seed 3 --prompt-file prompt.txt"),
              prompts[i] + lines[i].at("completion").get<std::string>() + "\n");
  }

  folder.write("bad.jsonl", rows + Json{{"prompt", std::string(80, 'a')}}.dump());
  const ChildResult refused = keel("generate run --prompts bad.jsonl");
  EXPECT_TRUE(exits(refused, 2, {"bad.jsonl:5", "limit of 80"}));
  EXPECT_EQ(refused.out, "");
  folder.write("bad.jsonl", R"({"prompt": "a", "choices": ["b", "c"], "label": 2})");
  EXPECT_TRUE(exits(keel("score run bad.jsonl"), 2, {"bad.jsonl:1", "from 0 to 1, but is 2"}));
  folder.write("bad.jsonl", R"({"prompt": "a", "choices": ["b", ""]})");
  EXPECT_TRUE(exits(keel("score run bad.jsonl"), 2, {"bad.jsonl:1: choice 1 adds no token"}));
}

}  // namespace
}  // namespace keel::testing
