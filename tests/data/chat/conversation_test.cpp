#include "data/chat/conversation.hpp"

#include "data/chat/example_file.hpp"
#include "data/chat/shapes.hpp"
#include "support/conversations.hpp"
#include "support/files.hpp"

namespace keel::chat {
namespace {

TEST(ChatFile, IsRecognizedByItsFirstRow) {
  const TempFolder folder;
  const std::string line = testing::conversation_line({"Hi", "Hello"});
  const std::string with_text = R"({"text": "Hi", )" + line.substr(1);
  EXPECT_TRUE(holds_conversations(folder.write("any.name", "\xef\xbb\xbf\r\n" + line), {}));
  EXPECT_FALSE(holds_conversations(folder.write("a.jsonl", with_text), {}));
  EXPECT_TRUE(holds_conversations(folder / "a.jsonl", {.text_field = "messages"}));
  for (const char* other : {"", "messages", R"({"text": "messages"})", R"({"messages": [)"})
    EXPECT_FALSE(holds_conversations(folder.write("b.jsonl", other), {})) << other;
}

TEST(ChatFile, ABrokenRowIsNamedWithItsLineAndMessage) {
  const TempFolder folder;
  const auto second = [](const std::string& message) {
    return R"({"messages": [{"role": "user", "content": "Hi"}, )" + message + "]}";
  };
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"({"messages": [)", "expected one JSON object a line"},
      {"[]", "expected one JSON object a line, found an array"},
      {R"({"text": "Hi"})", R"(there is no field "messages" among {text})"},
      {R"({"messages": "Hi"})", R"(the field "messages" must be of type array)"},
      {R"({"messages": []})", R"("messages" is empty)"},
      {R"({"messages": )" + std::string(99, '['), "the line is nested more than 64"},
      {second("3"), R"("messages" must list objects)"},
      {second(R"({"role": "user", "role": "tool"})"), R"(the field "role" is given twice)"},
      {second(R"({"from": "gpt"})"), R"(message 2: there is no field "role" among {from})"},
      {second(R"({"role": "bot", "content": ""})"), "message 2: expected one of the roles"},
      {second(R"({"role": "assistant", "content": null})"), R"(message 2: there is no field "content")"},
      {second(R"({"role": "assistant", "content": 4})"), R"(message 2: the field "content" must be of type string)"},
      {second(R"({"role": "user", "content": [{"type": "image"}]})"), "message 2: keel reads text only"},
      {second(R"({"role": "assistant", "content": "", "weight": 0.5})"), "message 2: a turn is learned or not"},
  };
  for (const auto& [row, problem] : cases) {
    JsonLines lines(folder.write("a.jsonl", testing::conversation_line({std::string(200'000, 'x')}) + "\n" + row));
    const auto read_lines = [&] {
      while (const std::optional<Json> next = lines.next()) read_conversation(*next, lines.place());
    };
    EXPECT_THAT(testing::error_of(read_lines), testing::HasSubstr("a.jsonl:3: " + problem));
  }
}

Json read_all(const fs::path& file) {
  Json all = Json::array();
  if (!holds_conversations(file, {})) return all;
  visit_rows(file, {}, [&](const Json& row, RowNumber number, double /*progress*/) {
    all.push_back(read_conversation(as_messages(row, number.in(file)), number.in(file)));
    return true;
  });
  return all;
}

TEST(ChatFile, EveryShapeAndFormatGivesTheSameMessages) {
  const TempFolder folder;
  const Json messages = {message("system", "Be brief."), message("user", "Add\n\n1, \"2}\""),
                         message("assistant", " 3\\")};
  const Json expected = Json::array({{{"messages", messages}}, {{"messages", messages}}});
  for (
      const std::string row :
      {R"({"system": "Be brief.", "instruction": "Add", "input": "1, \"2}\"", "output": " 3\\", "history": []})",
       R"({"system": "Be brief.", "prompt": "Add\n\n1, \"2}\"", "completion": " 3\\", "label": true, "tools": null})",
       R"({"conversations": [{"from": "system", "value": "Be brief."}, {"from": "human", "value": "Add\n\n1, \"2}\""}, )"
       R"({"from": "gpt", "value": " 3\\", "tool_calls": [], "train": true}], "tools": "[]"})"}) {
    EXPECT_EQ(read_all(folder.write("a.jsonl", concat(row, "\n", row))), expected) << row;
    EXPECT_EQ(
        read_all(folder.write("a.json", concat("\xef\xbb\xbf[\r\n ", row, std::string(70'000, ' '), ",", row, "]\n"))),
        expected)
        << row;
  }
  for (const char mark : {',', ';', '\t'}) {
    const std::string row = concat("7", mark, "Be brief.", mark, "\"Add\n\n1, \"\"2}\"\"\"", mark, "\" 3\\\"");
    EXPECT_EQ(read_all(folder.write(
                  "a.csv", concat("id", mark, "System", mark, "Prompt", mark, "Completion\r\n", row, "\r\n\n", row))),
              expected);
  }
}

TEST(ChatFile, MarksCallsAndVariablesAreUnderstood) {
  const auto of = [](const char* row) { return as_messages(Json::parse(row), "here"); };
  for (const char* row : {R"({"prompt": "a", "completion": "b", "label": false})",
                          R"({"messages": [{"role": "assistant", "content": "b", "train": false}]})",
                          R"({"messages": [{"role": "assistant", "content": "b", "weight": 0, "train": true}]})",
                          R"({"conversations": [{"from": "gpt", "value": "b", "loss_weight": 0}]})",
                          R"({"prompt": [{"role": "assistant", "content": "b"}], "completion": []})"})
    EXPECT_EQ(of(row)["messages"].back(), Json::parse(R"({"role": "assistant", "content": "b", "weight": 0})")) << row;
  for (
      const char* row :
      {R"({"messages": [{"role": "assistant", "tool_calls": [{"function": {"name": "f", "arguments": "{\"x\": 1}"}}]}]})",
       R"({"conversations": [{"from": "function_call", "value": "{\"name\": \"f\", \"arguments\": {\"x\": 1}}"}]})"})
    EXPECT_EQ(of(row)["messages"][0]["tool_calls"][0]["function"],
              Json::parse(R"({"name": "f", "arguments": {"x": 1}})"));
  EXPECT_EQ(of(R"({"messages": [], "enable_thinking": false, "chat_template_kwargs": {"a": 1}})")[kTemplateVariables],
            Json::parse(R"({"a": 1, "enable_thinking": false})"));
}

TEST(ChatFile, EveryShapeOfAPreferencePairGivesTheSameTwoConversations) {
  const std::string question = R"({"role": "user", "content": "a"})";
  const auto answer = [](const char* text) { return concat(R"({"role": "assistant", "content": ")", text, "\"}"); };
  const auto whole = [&](const char* text) { return concat("[", question, ",", answer(text), "]"); };
  const auto row = [](const std::string& prompt, const std::string& chosen, const std::string& rejected) {
    return Json::parse(concat("{", prompt, R"("chosen": )", chosen, R"(, "rejected": )", rejected, "}"));
  };
  for (const Json& pair :
       {row(R"("prompt": "a",)", R"("b")", R"("c")"), row(R"("question": "a", "system": "",)", R"("b")", R"("c")"),
        row(R"("instruction": "a", "input": "",)", R"("b")", R"("c")"), row("", whole("b"), whole("c")),
        row(concat(R"("prompt": "a", "messages": )", whole("b"), ","), whole("b"), whole("c")),
        row(concat(R"("prompt": [)", question, "],"), "[" + answer("b") + "]", "[" + answer("c") + "]"),
        row(concat(R"("prompt": )", Json("[" + question + "]"), ","), Json(answer("b")).dump(),
            Json(answer("c")).dump()),
        row(R"("conversations": [{"from": "human", "value": "a"}],)", R"({"from": "gpt", "value": "b"})",
            R"({"from": "gpt", "value": "c"})")}) {
    const std::array<Json, 2> both = as_chosen_and_rejected(pair, "here");
    for (const auto& [found, text] : {std::pair{both[0], "b"}, {both[1], "c"}}) {
      nlohmann::json expected = nlohmann::json::parse(whole(text));
      expected[0]["weight"] = 0;
      EXPECT_EQ(nlohmann::json(found["messages"]), expected) << pair;
    }
  }
  EXPECT_THAT(testing::error_of([&] { as_chosen_and_rejected(row("", R"("b")", R"("c")"), "here"); }),
              testing::HasSubstr("here: the pair has no prompt"));
}

TEST(ChatFile, AnUnknownShapeOrABrokenFileIsRefusedWithItsPlace) {
  const TempFolder folder;
  const std::string row = R"({"prompt": "a", "completion": "b"})";
  for (const auto& [name, content, problem] : std::vector<std::array<std::string, 3>>{
           {"a.json", R"([{"q": "a", "a": "b"}])", R"(a.json, row 1: there is no field "text" among {q, a})"},
           {"a.csv", "q,a\n1,2\n", "found the columns {q, a}"},
           {"a.jsonl", R"({"q": 1})", "instruction and output"},
           {"a.json", concat("[", row, ",", row), "row 3: the file ends before its array does"},
           {"a.json", concat("[", row, ", 4]"), "row 2: expected a JSON object"},
           {"a.json", concat("[", row, "][", row, "]"), "more text follows the array"},
           {"a.csv", "prompt,completion\na,b\nc,d,e\n", "a.csv:3: the row has 3 cells"},
           {"a.csv", "prompt,completion\na,b\nc,\"d\ne,f\n", "a.csv:3: a quote is never closed"}}) {
    const fs::path file = folder.write(name, content);
    EXPECT_THAT(testing::error_of([&] { read_all(file); }), testing::HasSubstr(problem));
  }
}

}  // namespace
}  // namespace keel::chat
