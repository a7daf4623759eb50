#pragma once

#include "core/strings.hpp"

namespace keel::testing {

/// For the bytes tokenizer: "u:Hi\na:Hello\0\n".
inline constexpr const char* kPlainTemplate =
    "{% for m in messages %}{{ m.role[0] + ':' + m.content + (eos_token if m.role == 'assistant' else '') + '\\n' }}"
    "{% endfor %}{{ 'a:' if add_generation_prompt }}";

/// A line of JSON Lines, with turns of the user and the assistant by turns. They must need no escapes.
inline std::string conversation_line(const Strings& turns) {
  Strings messages;
  for (const std::string& turn : turns) {
    messages.push_back(
        concat(R"({"role": ")", messages.size() % 2 == 0 ? "user" : "assistant", R"(", "content": ")", turn, "\"}"));
  }
  return R"({"messages": [)" + join(messages, ", ") + "]}\n";
}

/// JSON Lines of preference pairs of many lengths, in which the answer that agrees is the better.
inline std::string preference_lines(int count) {
  std::string lines;
  for (int i = 0; i < count; ++i) {
    lines += concat(R"({"prompt": ")", std::string(i % 7, '?'), i, R"(", "chosen": "yes)", std::string(i % 3, '!'),
                    R"(", "rejected": "no)", std::string(i % 5, '.'), "\"}\n");
  }
  return lines;
}

}  // namespace keel::testing
