#include "data/chat/shapes.hpp"

#include <array>
#include <map>

#include "core/characters.hpp"
#include "data/chat/conversation.hpp"
#include "data/chat/json_lines.hpp"

namespace keel::chat {
namespace {

constexpr std::array kLists{"messages", "conversations", "conversation"};
constexpr auto kPairs = std::to_array<std::pair<const char*, const char*>>({{"prompt", "completion"},
                                                                            {"instruction", "output"},
                                                                            {"instruction", "response"},
                                                                            {"prompt", "response"},
                                                                            {"question", "answer"},
                                                                            {"input", "output"}});
constexpr std::array kOtherFields{"context", "system", "history",  "tools",           "documents",           "label",
                                  "kto_tag", "chosen", "rejected", "enable_thinking", "chat_template_kwargs"};

/// Null if it is absent or empty, which a table cannot tell apart.
Json optional_field(const Json& row, const char* key) {
  const Json value = row.value(key, Json());
  return value.is_string() && value.get_ref<const std::string&>().empty() ? Json() : value;
}

/// Tables, and many data sets, hold lists and objects as strings of JSON.
Json unpacked(const Json& value, const std::string& place) {
  if (!value.is_string()) return value;
  const std::string_view text = trimmed(value.get_ref<const std::string&>());
  return text.starts_with('[') || text.starts_with('{') ? parse_json(text, place) : value;
}

bool is_false(const Json& value) {
  return value == false || (value.is_string() && lower_case(value.get<std::string>()) == "false");
}

Json as_function(const Json& function) { return {{"type", "function"}, {"function", function}}; }

void unpack_calls(Json& message, const std::string& place) {
  if (!message.value("tool_calls", Json()).is_array()) return;
  for (Json& call : message["tool_calls"]) {
    Json& function = call.contains("function") ? call["function"] : call;
    if (function.contains("arguments")) function["arguments"] = unpacked(function["arguments"], place + ": arguments");
  }
  if (message["tool_calls"].empty()) message.erase("tool_calls");
}

Json as_message(Json message, const std::string& place) {
  static const std::map<std::string, const char*> kRoles{{"human", "user"},
                                                         {"gpt", "assistant"},
                                                         {"model", "assistant"},
                                                         {"observation", "tool"},
                                                         {"function_response", "tool"}};
  if (!message.is_object()) return message;
  for (const auto& [from, to] : {std::pair{"from", "role"}, {"value", "content"}}) {
    if (!message.contains(from) || message.contains(to)) continue;
    message[to] = Json(message[from]);
    message.erase(from);
  }
  const std::string role = field(message, "role", "", place);
  if (kRoles.contains(role)) message["role"] = kRoles.at(role);
  if (role == "function_call") {
    const Json calls = unpacked(field(message, "content", "", place), place);
    require(calls.is_structured(), place, ": a function_call must hold JSON");
    message.update({{"role", "assistant"}, {"content", ""}, {"tool_calls", Json::array()}});
    for (const Json& call : calls.is_array() ? calls : Json::array({calls}))
      message["tool_calls"].push_back(as_function(call));
  }
  unpack_calls(message, place);
  for (const char* key : {"weight", "loss_weight", "train", "training", "loss"}) {
    const Json mark = message.value(key, Json());
    if (mark.is_null()) continue;
    require(mark.is_boolean() || mark == 0 || mark == 1, place, ": a turn is learned or not, so \"", key,
            "\" must be 0, 1, true or false");
    const bool is_learned = (mark == true || mark == 1) && message.value("weight", Json(1)) != 0;
    message.erase(key);
    if (!is_learned) message["weight"] = 0;
  }
  return message;
}

void leave_unlearned(Json& messages) {
  for (Json& message : messages) {
    if (message.is_object()) message["weight"] = 0;
  }
}

Json turns_of_pair(const Json& row, const std::string& question, const std::string& answer, const std::string& place) {
  Json turns = Json::array();
  const Json history = unpacked(optional_field(row, "history"), place);
  for (const Json& exchange : history) {
    require(exchange.is_array() && exchange.size() == 2 && exchange[0].is_string() && exchange[1].is_string(), place,
            R"(: "history" must list pairs such as ["Hi", "Hello"])");
    turns.insert(turns.end(), {message("user", exchange[0]), message("assistant", exchange[1])});
  }
  if (Json given = row[question]; given.is_array()) {
    leave_unlearned(given);
    turns.insert(turns.end(), given.begin(), given.end());
  } else {
    std::string text = field(row, question, "", place);
    for (const char* key : {"input", "context"}) {
      if (key != question && !optional_field(row, key).is_null())
        text += "\n\n" + field(row, key, "", place).get<std::string>();
    }
    turns.push_back(message("user", text));
  }
  const Json last =
      row[answer].is_array() ? row[answer] : Json::array({message("assistant", field(row, answer, "", place))});
  turns.insert(turns.end(), last.begin(), last.end());
  return turns;
}

Json turns_of(const Json& row, const std::string& place) {
  for (const char* key : kLists) {
    if (row.contains(key)) return field({{key, unpacked(row[key], place)}}, key, Json::array(), place);
  }
  for (const auto& [question, answer] : kPairs) {
    if (row.contains(question) && row.contains(answer)) return turns_of_pair(row, question, answer, place);
  }
  return field(row, "messages", Json::array(), place);
}

/// A string, a message or a list of them, as the turns of a conversation.
Json turns_in(const Json& row, const char* key, const char* role, const std::string& place) {
  Json value = row[key];
  if (value.is_string()) {  // In a table it may be JSON, but an answer may be other JSON too.
    const Json parsed = Json::parse(value.get<std::string>(), nullptr, false);
    const Json& first = parsed.is_array() && !parsed.empty() ? parsed[0] : parsed;
    if (first.contains("role") || (first.contains("from") && first.contains("value")))
      value = parse_json(value.get<std::string>(), place);
  }
  if (value.is_object()) return Json::array({value});
  return value.is_array() ? value : Json::array({message(role, field(row, key, "", place))});
}

/// The turns before the answers of a preference pair, if the row has them apart.
Json prompt_of_preference(Json row, const std::string& place) {
  for (const char* key : kLists) {
    if (row.contains(key)) return turns_of(row, place);
  }
  for (const auto& [question, answer] : kPairs) {
    if (!row.contains(question)) continue;
    const Json turns = turns_in(row, question, "user", place);
    if (turns != Json::array({{{"role", "user"}, {"content", row[question]}}})) row[question] = turns;
    row["chosen"] = Json::array();
    return turns_of_pair(row, question, "chosen", place);
  }
  throw InputError(place, R"(: the pair has no prompt. Give a "prompt", or begin both lists with the same messages)");
}

}  // namespace

bool is_preference(const Json& row) {
  return !row.value("chosen", Json()).is_null() && !row.value("rejected", Json()).is_null();
}

std::array<Json, 2> as_chosen_and_rejected(const Json& row, const std::string& place) {
  const Json chosen = turns_in(row, "chosen", "assistant", place);
  const Json rejected = turns_in(row, "rejected", "assistant", place);
  require(!chosen.empty() && !rejected.empty(), place, R"(: "chosen" and "rejected" each need an answer)");
  const int64_t common =
      std::mismatch(chosen.begin(), chosen.end() - 1, rejected.begin(), rejected.end() - 1).first - chosen.begin();
  Json prompt = Json::array_t(chosen.begin(), chosen.begin() + common);
  const Json opener = common > 0 && prompt[0].is_object() ? as_message(prompt[0], place)["role"] : Json();
  if (opener != "user" && opener != "system") {
    const Json given = prompt_of_preference(row, place);
    prompt.insert(prompt.begin(), given.begin(), given.end());
  }
  leave_unlearned(prompt);
  const auto with = [&](const Json& answer) {
    Json own = row;
    own["messages"] = prompt;
    own["messages"].insert(own["messages"].end(), answer.begin() + common, answer.end());
    return as_messages(own, place);
  };
  return {with(chosen), with(rejected)};
}

bool has_a_shape(const Json& row) {
  const auto has_both = [&](const std::pair<const char*, const char*>& keys) {
    return row.contains(keys.first) && row.contains(keys.second);
  };
  return std::ranges::any_of(kLists, [&](const char* key) { return row.contains(key); }) ||
         std::ranges::any_of(kPairs, has_both) || has_both({"chosen", "rejected"});
}

bool is_field_of_a_shape(const std::string& name) {
  return std::ranges::count(kLists, name) + std::ranges::count(kOtherFields, name) > 0 ||
         std::ranges::any_of(kPairs, [&](const auto& keys) { return keys.first == name || keys.second == name; });
}

std::string known_shapes() {
  Strings shapes(kLists.begin(), kLists.end());
  for (const auto& [question, answer] : kPairs) shapes.push_back(concat(question, " and ", answer));
  return join(shapes, "; ") + "; or a prompt with chosen and rejected";
}

Json as_messages(const Json& row, const std::string& place) {
  Json messages = Json::array();
  for (const Json& turn : turns_of(row, place))
    messages.push_back(as_message(turn, concat(place, ": message ", messages.size() + 1)));
  const bool has_system = !messages.empty() && messages[0].is_object() && messages[0]["role"] == "system";
  if (!optional_field(row, "system").is_null()) {
    require(!has_system || messages[0].value("content", Json()) == row["system"], place,
            ": the row has two system prompts");
    if (!has_system) messages.insert(messages.begin(), message("system", field(row, "system", "", place)));
  }
  if (is_false(row.value("label", Json())) || is_false(row.value("kto_tag", Json()))) leave_unlearned(messages);

  Json result = {{"messages", messages}};
  for (const char* key : {"tools", "documents"}) {
    const Json list = unpacked(optional_field(row, key), concat(place, ": ", key));
    if (!list.empty()) result[key] = list;
  }
  if (row.value("tools", Json()).is_string() &&
      result.value("tools", Json()).is_array()) {  // ShareGPT lists bare functions.
    for (Json& tool : result["tools"]) tool = tool.contains("function") ? tool : as_function(tool);
  }
  Json variables = unpacked(optional_field(row, "chat_template_kwargs"), place);
  require(variables.is_null() || variables.is_object(), place, R"(: "chat_template_kwargs" must be an object)");
  if (const Json thinks = optional_field(row, "enable_thinking"); !thinks.is_null())
    variables["enable_thinking"] = !is_false(thinks);
  if (!variables.empty()) result[kTemplateVariables] = variables;
  return result;
}

}  // namespace keel::chat
