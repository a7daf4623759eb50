#include "data/chat/conversation.hpp"

#include "data/chat/json_lines.hpp"

namespace keel::chat {
namespace {

void check_parts(const Json& parts, const std::string& place) {
  for (const Json& part : parts) {
    require(part.is_object(), place, R"(: expected parts such as {"type": "text", "text": "Hi"}, found a )",
            part.type_name());
    const Json& type = field(part, "type", "", place);
    require(type == "text", place, ": keel reads text only, and this has a part of type ", type);
    field(part, "text", "", place);
  }
}

void check_objects(const Json& owner, const std::string& key, const std::string& place) {
  for (const Json& item : field(owner, key, Json::array(), place))
    require(item.is_object(), place, ": \"", key, "\" must list objects, but has a ", item.type_name());
}

Json read_message(const Json& given, const std::string& place) {
  static const Strings kRoles{"system", "developer", "user", "assistant", "tool", "ipython"};
  Json result = Json::object();
  for (const auto& item : given.items()) {
    if (!item.value().is_null()) result[item.key()] = item.value();
  }
  const std::string role = field(result, "role", "", place);
  require(std::ranges::count(kRoles, role) > 0, place, ": expected one of the roles ", join(kRoles, ", "), ", found \"",
          role, "\"");
  const Json weight = result.value("weight", Json(1));
  require(weight == 0 || weight == 1, place, ": a turn is learned or not, so \"weight\" must be 0 or 1");
  if (result.contains("tool_calls")) check_objects(result, "tool_calls", place);
  const Json content = result.value("content", Json());
  const bool only_calls = content.is_null() && !result.value("tool_calls", Json()).empty();
  const bool is_tool_result = (role == "tool" || role == "ipython") && !content.is_null();  // It may be any JSON.
  if (only_calls || is_tool_result) return result;
  if (content.is_array()) {
    check_parts(content, place);
  } else {
    field(result, "content", "", place);
  }
  return result;
}

}  // namespace

Json read_conversation(const Json& row, const std::string& place) {
  check_objects(row, "messages", place);
  require(!row["messages"].empty(), place, ": \"messages\" is empty");
  Json conversation = {{"messages", Json::array()}};
  Json& messages = conversation["messages"];
  for (const Json& given : row["messages"])
    messages.push_back(read_message(given, concat(place, ": message ", messages.size() + 1)));
  for (const char* key : {"tools", "documents"}) {
    if (!row.contains(key) || row[key].is_null()) continue;
    check_objects(row, key, place);
    conversation[key] = row[key];
  }
  if (row.contains(kTemplateVariables))
    conversation[kTemplateVariables] = field(row, kTemplateVariables, Json::object(), place);
  return conversation;
}

}  // namespace keel::chat
