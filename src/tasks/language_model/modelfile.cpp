#include "tasks/language_model/modelfile.hpp"

#include "data/chat/conversation.hpp"

namespace keel::tasks::lm {
namespace {

// Of a private use area. They stand for the messages' contents.
constexpr std::string_view kSystemMark = "\ue001";
constexpr std::string_view kTurnMark = "\ue002";

Strings cut_at(const std::string& text, std::string_view mark) {
  Strings pieces;
  for (size_t first = 0, end = 0; end != std::string::npos; first = end + mark.size())
    pieces.push_back(text.substr(first, (end = text.find(mark, first)) - first));
  return pieces;
}

/// As actions, so that neither Go nor the Modelfile's quotes take any of the text for their own.
std::string written(const std::string& text) {
  Strings pieces = cut_at(text, kSystemMark);
  for (std::string& piece : pieces) {
    if (piece.empty()) continue;
    const std::string quoted = json_text(piece, -1);
    piece = concat("{{ \"", join(cut_at(quoted.substr(1, quoted.size() - 2), "\\\""), "\\x22"), "\" }}");
  }
  return join(pieces, "{{ $.System }}");
}

std::string either(const char* condition, const std::string& yes, const std::string& no) {
  return yes == no ? yes : concat("{{ if ", condition, " }}", yes, "{{ else }}", no, "{{ end }}");
}

/// What stands before, between and after the contents of a conversation.
struct Gaps {
  /// Before a question. Templates put the system prompt before the first, or before the last.
  [[nodiscard]] std::string before_question() const {
    return either("$first", either("$last", written(of_one[0]), written(of_three[0])),
                  either("$last", written(of_three[4]), written(of_three[2])));
  }

  Strings of_one;  ///< With so many questions.
  Strings of_three;
};

Gaps gaps_of(chat::ChatTemplate& chat_template, bool has_system, const std::string& bos, const std::string& place) {
  const auto with = [&](size_t turns) {
    Json messages = has_system ? Json::array({chat::message("system", std::string(kSystemMark))}) : Json::array();
    for (size_t i = 0; i < turns; ++i)
      messages.push_back(chat::message(i % 2 == 0 ? "user" : "assistant", std::string(kTurnMark)));
    const std::string text = chat_template.prompt_text({{"messages", messages}}, place);
    Strings gaps = cut_at(text.substr(text.starts_with(bos) ? bos.size() : 0), kTurnMark);
    require(gaps.size() == turns + 1 && (!has_system || text.find(kSystemMark) != std::string::npos), place,
            ": the chat template does not write each message once, so Ollama's cannot be derived from it");
    return gaps;
  };
  return {with(1), with(5)};
}

/// The text that the template puts in the system prompt's place if there is none.
std::string default_system_prompt(const std::string& without, const std::string& with) {
  const Strings around = cut_at(with, kSystemMark);
  const size_t frame = with.size() - kSystemMark.size();
  if (around.size() != 2 || without.size() <= frame || !without.starts_with(around[0]) || !without.ends_with(around[1]))
    return "";
  return without.substr(around[0].size(), without.size() - frame);
}

}  // namespace

std::string ollama_template(chat::ChatTemplate& chat_template, const std::string& bos, const std::string& place) {
  const Gaps plain = gaps_of(chat_template, false, bos, place);
  Gaps instructed = plain;
  try {
    instructed = gaps_of(chat_template, true, bos, place);
  } catch (const InputError&) {  // It takes no system prompt, which then begins the first question.
    for (Strings* gaps : {&instructed.of_one, &instructed.of_three}) gaps->front() += concat(kSystemMark, "\n\n");
  }
  const auto gap = [&](const auto& of) { return either("$.System", of(instructed), of(plain)); };
  const std::string lines = concat(
      "TEMPLATE \"\"\"{{ $first := true }}\n{{- range $i, $_ := .Messages }}\n",
      "{{- $last := eq (len (slice $.Messages $i)) 1 }}\n{{- if eq .Role \"user\" }}",
      gap(std::mem_fn(&Gaps::before_question)), "{{ .Content }}{{ $first = false }}\n{{- if $last }}",
      gap([](const Gaps& gaps) { return either("le $i 1", written(gaps.of_one[1]), written(gaps.of_three[5])); }),
      "{{ end }}\n{{- else if eq .Role \"assistant\" }}",
      gap([](const Gaps& gaps) { return written(gaps.of_three[3]); }), "{{ .Content }}\n{{- end }}{{ end }}\"\"\"\n");
  // The template has it too, for the texts that this line could not hold.
  const std::string system = default_system_prompt(plain.of_one[0], instructed.of_one[0]);
  return system.empty() || system.find('"') != std::string::npos ? lines
                                                                 : concat(lines, "SYSTEM \"\"\"", system, "\"\"\"\n");
}

}  // namespace keel::tasks::lm
