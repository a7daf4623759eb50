#include "tasks/language_model/verdict.hpp"

#include <ostream>

#include "commands/starting_weights.hpp"
#include "tasks/language_model/completion.hpp"

namespace keel::tasks::lm {
namespace {

constexpr Format kVerdictFormat{"keel-verdict", 1};
constexpr size_t kQuestions = 3;
constexpr int64_t kSpareTokens = 64;
constexpr int64_t kMostAnswerTokens = 512;
constexpr int64_t kShownPromptTokens = 80;

/// An answer may be twice as long as the data's, and a little more.
struct HeldOutPrompt {
  Prompt prompt;
  bool has_room;
};

/// The held-out prompts with the shortest answers, which show soonest whether a model ends them.
std::vector<HeldOutPrompt> held_out_questions(const LmTask& task) {
  const auto answer_length = [](const Conversation* one) {
    return int64_t{one->entry->tokens} - one->entry->first_learned;
  };
  std::vector<const Conversation*> examples = task.held_out().conversations();
  std::ranges::stable_sort(examples, {}, answer_length);
  std::vector<HeldOutPrompt> questions;
  for (const Conversation* one : examples) {
    const int64_t wanted = 2 * answer_length(one) + kSpareTokens;
    const int64_t room = std::min(task.config().model.max_length - one->entry->first_learned, kMostAnswerTokens);
    std::vector<int32_t> ids = one->file->read(*one->entry, one->entry->first_learned).ids;
    const auto is_same = [&](const HeldOutPrompt& other) { return other.prompt.ids == ids; };
    if (room < 1 || std::ranges::any_of(questions, is_same)) continue;
    questions.push_back({{std::move(ids), std::min(wanted, room), true}, wanted <= room});
    if (questions.size() == kQuestions) break;
  }
  return questions;
}

Json compared_answers(const LmTask& task, const Runtime& runtime, const run::RunFolder& run, int64_t step,
                      Strings& findings) {
  const std::vector<HeldOutPrompt> questions = held_out_questions(task);
  Json rows = Json::array();
  if (questions.empty()) return rows;
  std::vector<Prompt> prompts;
  for (const HeldOutPrompt& question : questions) {
    const std::span ids(prompts.emplace_back(question.prompt).ids);
    const std::span shown = ids.last(std::min(std::ssize(ids), kShownPromptTokens));
    rows.push_back({{"prompt", (shown.size() < ids.size() ? "..." : "") + task.tokenizer().decode(shown)}});
  }
  const auto answer_as = [&](const char* name) {
    int64_t unended = 0;
    Completer{task, runtime, task.stop_tokens(run.path()), {.temperature = 0}}.complete_all(
        prompts, std::nullopt, [&](size_t index, const Completion& answer) {
          rows[index][name] = answer.text + (answer.stopped ? "" : " [cut off]");
          unended += !answer.stopped && questions[index].has_room ? 1 : 0;
        });
    return unended;
  };
  commands::load_kept_weights(task.parameters(), run.path());
  const int64_t before = answer_as("before");
  nn::load_state_dict(task.parameters().state_dict(), run.model(concat(step)).model, run.path());
  if (const int64_t after = answer_as("after"); after > 0) {
    findings.push_back(concat("The model ", after > before ? "has stopped ending" : "does not yet end",
                              " its answers: ", after, " of ", rows.size(),
                              " ran on for over twice the length of the data's."));
  }
  return rows;
}

std::optional<run::Progress> last_progress(const run::RunFolder& run) {
  const std::optional<run::TrainState> last = run.newest_checkpoint(run::CheckpointParts::progress);
  return last ? std::optional(last->progress) : std::nullopt;
}

}  // namespace

void give_verdict(const LmTask& task, const Runtime& runtime, const fs::path& run, std::ostream& out) {
  const run::RunFolder folder(run);
  const std::optional<run::Progress> progress = last_progress(folder);
  if (!progress || !progress->start_loss || progress->best_step == 0) return;
  Strings findings{concat("Held-out loss: ", fixed(*progress->start_loss, 3), " before, and ",
                          fixed(progress->best_loss, 3), " after step ", progress->best_step, ".")};
  if (progress->best_loss >= *progress->start_loss)
    findings.emplace_back("The model got worse. Try a lower train.lr, or more data.");
  const Json answers = compared_answers(task, runtime, folder, progress->best_step, findings);
  Json verdict = kVerdictFormat.header();
  verdict.update({{"step", progress->step}, {"findings", findings}, {"answers", answers}});
  const std::string text = json_text(verdict);
  write_file(run / kVerdictFile, text);

  const Json valid = Json::parse(text);  // A prompt may have been cut inside a character.
  for (const Json& row : valid["answers"]) {
    for (const auto& [title, key] : {std::pair{"\nPrompt: ", "prompt"}, {"Before: ", "before"}, {"After:  ", "after"}})
      out << title << row[key].get<std::string>() << "\n";
  }
  out << "\n" << join(findings, "\n") << "\n";
}

Json stored_verdict(const fs::path& run) {
  const fs::path file = run / kVerdictFile;
  if (!fs::exists(file)) return {};
  const Json verdict = kVerdictFormat.parse(read_file(file), file);
  const std::optional<run::Progress> progress = last_progress(run::RunFolder(run));
  return progress && verdict.value("step", Json()) == progress->step ? verdict : Json();
}

}  // namespace keel::tasks::lm
