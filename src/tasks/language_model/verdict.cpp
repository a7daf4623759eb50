#include "tasks/language_model/verdict.hpp"

#include <ostream>

#include "commands/starting_weights.hpp"
#include "tasks/language_model/t5_answers.hpp"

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
  std::string shown;
};

using OnAnswer = std::function<void(size_t index, const Completion&)>;
using AnswerAll = std::function<void(const std::vector<Prompt>&, const OnAnswer&)>;

/// For an answer of so many tokens. A prompt is asked once.
void add_question(std::vector<HeldOutPrompt>& questions, const auto& tokenizer, const std::vector<int32_t>& ids,
                  int64_t answer_tokens, int64_t room) {
  const auto is_same = [&](const HeldOutPrompt& other) { return other.prompt.ids == ids; };
  if (room < 1 || std::ranges::any_of(questions, is_same)) return;
  const int64_t wanted = 2 * answer_tokens + kSpareTokens;
  const int64_t allowed = std::min({wanted, room, kMostAnswerTokens});
  const std::span shown = std::span(ids).last(std::min(std::ssize(ids), kShownPromptTokens));
  questions.push_back(
      {{ids, allowed, true}, allowed == wanted, (shown.size() < ids.size() ? "..." : "") + tokenizer.decode(shown)});
}

/// The held-out prompts with the shortest answers, which show soonest whether a model ends them.
std::vector<HeldOutPrompt> held_out_questions(const LmTask& task) {
  const auto answer_length = [](const Conversation* one) {
    return int64_t{one->entry->tokens} - one->entry->first_learned;
  };
  std::vector<const Conversation*> examples = task.held_out().conversations();
  std::ranges::stable_sort(examples, {}, answer_length);
  std::vector<HeldOutPrompt> questions;
  for (const Conversation* one : examples) {
    const int64_t start = one->entry->first_learned;
    add_question(questions, task.tokenizer(), one->file->read(*one->entry, start).ids, answer_length(one),
                 task.config().model.max_length - start);
    if (questions.size() == kQuestions) break;
  }
  return questions;
}

std::vector<HeldOutPrompt> held_out_questions(const T5Task& task) {
  std::vector<Example> examples = task.held_out().examples();
  std::ranges::stable_sort(examples, {}, [](const Example& one) { return one.answer.size(); });
  std::vector<HeldOutPrompt> questions;
  for (const Example& one : examples) {
    add_question(questions, task.tokenizer(), one.prompt, std::ssize(one.answer), task.config().model.max_length);
    if (questions.size() == kQuestions) break;
  }
  return questions;
}

Json compared_answers(const train::Task& task, const std::vector<HeldOutPrompt>& questions, const AnswerAll& answer_all,
                      const run::RunFolder& run, int64_t step, Strings& findings) {
  Json rows = Json::array();
  if (questions.empty()) return rows;
  std::vector<Prompt> prompts;
  for (const HeldOutPrompt& question : questions) {
    prompts.push_back(question.prompt);
    rows.push_back({{"prompt", question.shown}});
  }
  const auto answer_as = [&](const char* name) {
    int64_t unended = 0;
    answer_all(prompts, [&](size_t index, const Completion& answer) {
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

void judge_tuning(const train::Task& task, const std::vector<HeldOutPrompt>& questions, const AnswerAll& answer_all,
                  const fs::path& run, std::ostream& out) {
  const run::RunFolder folder(run);
  const std::optional<run::Progress> progress = last_progress(folder);
  if (!progress || !progress->start_loss || progress->best_step == 0) return;
  Strings findings{concat("Held-out loss: ", fixed(*progress->start_loss, 3), " before, and ",
                          fixed(progress->best_loss, 3), " after step ", progress->best_step, ".")};
  if (progress->best_loss >= *progress->start_loss)
    findings.emplace_back("The model got worse. Try a lower train.lr, or more data.");
  const Json answers = compared_answers(task, questions, answer_all, folder, progress->best_step, findings);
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

}  // namespace

void give_verdict(const LmTask& task, const Runtime& runtime, const fs::path& run, std::ostream& out) {
  const auto answer_all = [&](const std::vector<Prompt>& prompts, const OnAnswer& take) {
    Completer{task, runtime, task.stop_tokens(run), {.temperature = 0}}.complete_all(prompts, std::nullopt, take);
  };
  judge_tuning(task, held_out_questions(task), answer_all, run, out);
}

void give_verdict(const T5Task& task, const Runtime& runtime, const fs::path& run, std::ostream& out) {
  const auto answer_all = [&](const std::vector<Prompt>& prompts, const OnAnswer& take) {
    Answerer{task, runtime, {.temperature = 0}}.answer_all(prompts, std::nullopt, take);
  };
  judge_tuning(task, held_out_questions(task), answer_all, run, out);
}

Json stored_verdict(const fs::path& run) {
  const fs::path file = run / kVerdictFile;
  if (!fs::exists(file)) return {};
  const Json verdict = kVerdictFormat.parse(read_file(file), file);
  const std::optional<run::Progress> progress = last_progress(run::RunFolder(run));
  return progress && verdict.value("step", Json()) == progress->step ? verdict : Json();
}

}  // namespace keel::tasks::lm
