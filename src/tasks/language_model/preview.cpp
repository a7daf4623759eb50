#include "tasks/language_model/preview.hpp"

#include <iostream>

#include "commands/job.hpp"
#include "data/text/utf8_stream.hpp"
#include "tasks/language_model/commands.hpp"
#include "tasks/language_model/loader.hpp"
#include "tasks/language_model/spec.hpp"
#include "tasks/language_model/task.hpp"

namespace keel::tasks::lm {

Preview Preview::of(const Conversation& conversation, const text::Tokenizer& tokenizer) {
  const auto [ids, learned] = conversation.file->read(*conversation.entry, conversation.positions + 1);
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
    const auto [text, learned, marked] = Preview::of(example, task.tokenizer());
    const std::string place = example.file->place(*example.entry);
    const Json line = {{"place", place}, {"text", text}, {"learned", learned}};
    std::cout << (command.json ? json_text(line, -1) : concat(place, "\n", marked, "\n")) << "\n";
  }
  return 0;
}

}  // namespace keel::tasks::lm
