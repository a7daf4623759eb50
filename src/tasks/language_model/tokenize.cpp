#include <iostream>

#include "core/error.hpp"
#include "data/text/shard.hpp"
#include "tasks/language_model/commands.hpp"
#include "tasks/language_model/pending_output.hpp"

namespace keel::tasks::lm {

int execute(const TokenizeCommand& command, const RuntimeOptions& /*options*/) {
  require(command.overwrite || !fs::exists(command.out), command.out.string(),
          " exists; replace it with --overwrite, or choose another --out");
  if (command.out.has_parent_path()) make_folders(command.out.parent_path());
  const PendingOutput pending(command.out);
  const BadCharacters bad = command.bad_characters == "stop" ? BadCharacters::stop : BadCharacters::replace;
  const text::TokenizeSummary summary = text::tokenize_files(
      command.inputs, command.out, *text::load_tokenizer(command.tokenizer, {.bad_characters = bad}),
      {.text_field = command.text_field, .encoding = command.encoding, .bad_characters = bad},
      [&] { pending.stop_if_interrupted(); });
  std::cout << command.out.string() << ": " << with_commas(summary.tokens) << " tokens, from "
            << with_commas(summary.documents) << " documents of " << with_commas(summary.bytes) << " bytes\n";
  return 0;
}

}  // namespace keel::tasks::lm
