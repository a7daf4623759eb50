#include "data/chat/conversation.hpp"
#include "data/chat/example_file.hpp"
#include "data/chat/shapes.hpp"
#include "harness.hpp"

namespace keel::fuzz {

void read(std::string_view input) {
  const fs::path file = as_file("a.jsonl", input);
  chat::holds_conversations(file, {});
  chat::visit_rows(file, {}, [](const Json& row, chat::RowNumber /*number*/, double /*progress*/) {
    const Json conversation = chat::read_conversation(chat::as_messages(row, ""), "");
    expect(chat::read_conversation(Json::parse(conversation.dump()), "") == conversation,
           "a conversation is valid JSON, and reading it again changes nothing");
    return true;
  });
}

}  // namespace keel::fuzz
