#include "tasks/language_model/preview.hpp"

#include <iostream>

#include "commands/job.hpp"
#include "data/text/utf8_stream.hpp"
#include "tasks/language_model/commands.hpp"
#include "tasks/language_model/loader.hpp"
#include "tasks/language_model/spec.hpp"
#include "tasks/language_model/task.hpp"

namespace keel::tasks::lm {

namespace {

constexpr size_t kShownBytes = 2000;

/// A conversation as the model sees it.
struct Preview {
  std::string text;
  Strings learned;     ///< The stretches that count.
  std::string marked;  ///< The text with those in brackets.
};

Preview preview_of(const chat::TokenizedConversation& conversation, const text::Tokenizer& tokenizer) {
  const auto& [ids, learned] = conversation;
  Preview preview;
  text::Utf8Stream characters;
  for (size_t first = 0, end = 0; first < ids.size(); first = end) {
    while (end < ids.size() && learned[end] == learned[first]) ++end;
    std::string piece = characters.push(tokenizer.decode(std::span(ids).subspan(first, end - first)));
    if (end == ids.size()) piece += characters.finish();
    preview.text += piece;
    if (learned[first]) preview.learned.push_back(piece);
    preview.marked += learned[first] ? "⟦" + piece + "⟧" : piece;
  }
  return preview;
}

/// With at most `bytes` of each conversation.
std::string marked_text(const Conversation& example, const text::Tokenizer& tokenizer, size_t bytes = SIZE_MAX) {
  Strings texts;
  for (const chat::TokenizedConversation& sequence : example.read()) {
    const std::string whole = preview_of(sequence, tokenizer).marked;
    const size_t shown = whole.size() <= bytes ? whole.size() : valid_utf8_prefix(whole.substr(0, bytes));
    texts.push_back(whole.substr(0, shown) + (shown < whole.size() ? "..." : ""));
  }
  return join(texts, "\nis preferred to\n");
}

}  // namespace

std::string describe_examples(const std::vector<const Conversation*>& examples, const text::Tokenizer& tokenizer) {
  int64_t learned = 0;
  for (const Conversation* example : examples) {
    for (const chat::TokenizedConversation& sequence : example->read())
      learned += std::count(sequence.learned.begin() + 1, sequence.learned.end(), true);
  }
  return concat(with_commas(std::ssize(examples)), examples.size() == 1 ? " example" : " examples", " with ",
                with_commas(learned), " tokens to learn. The first, with those in ⟦ ⟧:\n",
                marked_text(*examples[0], tokenizer, kShownBytes));
}

int execute(const PreviewCommand& command, const RuntimeOptions& /*options*/) {
  RuntimeOptions on_cpu;
  on_cpu.device = "cpu";
  const commands::TrainedModel trained(command.model, on_cpu, commands::Job::Weights::shapes_only);
  const auto& task = trained.task_as<LmTask>(language_model_spec());
  const std::vector<Conversation> examples =
      Loader(task.config().data, task.tokenizer(), task.chat_options()).conversations(command.data);
  require(!examples.empty(), command.data.string(),
          " holds plain text, all of which is learned; preview takes conversations");
  for (const Conversation& example : examples) {
    const std::string place = example.file->place(*example.entry);
    if (!command.json) {
      std::cout << place << "\n" << marked_text(example, task.tokenizer()) << "\n\n";
      continue;
    }
    Json line = {{"place", place}};
    for (const chat::TokenizedConversation& sequence : example.read()) {
      const Preview preview = preview_of(sequence, task.tokenizer());
      (line.contains("text") ? line["rejected"] : line).update({{"text", preview.text}, {"learned", preview.learned}});
    }
    std::cout << json_text(line, -1) << "\n";
  }
  return 0;
}

}  // namespace keel::tasks::lm
