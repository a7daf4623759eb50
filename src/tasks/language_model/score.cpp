#include <iostream>

#include "commands/job.hpp"
#include "core/log.hpp"
#include "data/chat/json_lines.hpp"
#include "tasks/language_model/commands.hpp"
#include "tasks/language_model/completion.hpp"
#include "tasks/language_model/scorer.hpp"
#include "tasks/language_model/spec.hpp"
#include "tasks/language_model/t5_answers.hpp"

namespace keel::tasks::lm {
namespace {

struct Question {
  Json row;
  std::string place;
  Choices choices;
  std::optional<int64_t> label;
};

using ChoicesOf = std::function<Choices(const std::string& prompt, const Strings& texts, const std::string& place)>;

Question read_question(Json row, const std::string& place, const ChoicesOf& choices_of) {
  Question question{std::move(row), place};
  const std::string prompt = chat::field(question.row, "prompt", "", place);
  const Json& choices = chat::field(question.row, "choices", Json::array(), place);
  require(!choices.empty(), place, ": \"choices\" is empty");
  Strings texts;
  for (const Json& choice : choices) {
    require(choice.is_string(), place, ": choice ", texts.size(), " must be a string, but is ", choice.type_name());
    texts.push_back(choice);
  }
  question.choices = choices_of(prompt, texts, place);
  if (const Json label = question.row.value("label", Json()); !label.is_null()) {
    require(label.is_number_unsigned() && label.get<uint64_t>() < choices.size(), place,
            ": \"label\" must be the index of a choice, from 0 to ", choices.size() - 1, ", but is ", label);
    question.label = label;
  }
  return question;
}

/// Prints the question's line, and returns whether its likeliest choice is the label.
bool report_question(Question& question) {
  const std::vector<double>& logprobs = question.choices.logprobs;
  if (!std::ranges::all_of(logprobs, [](double logprob) { return std::isfinite(logprob); }))
    throw GuardError(question.place, ": the model's logits are not finite; keel eval or --no-amp may show why");
  const int64_t best = std::ranges::max_element(logprobs) - logprobs.begin();
  question.row.update({{"logprobs", logprobs}, {"prediction", best}});
  std::cout << json_text(question.row, -1) << "\n" << std::flush;
  return question.label == best;
}

}  // namespace

int execute(const ScoreCommand& command, const RuntimeOptions& options) {
  text::require_within(command.file, kPromptRowsLimit);
  chat::JsonLines lines(command.file);
  const commands::TrainedModel trained(command.model, options);
  const auto* t5 = dynamic_cast<const T5Task*>(trained.job.task.get());
  const LmTask* causal = t5 == nullptr ? &trained.task_as<LmTask>(language_model_spec()) : nullptr;
  const auto tokenized = [&](const std::string& prompt, const Strings& texts, const std::string& place) {
    return t5 != nullptr ? choices_of(prompt, texts, *t5, place) : Choices::of(prompt, texts, *causal, place);
  };
  std::vector<Question> questions;
  while (std::optional<Json> row = lines.next())
    questions.push_back(read_question(*std::move(row), lines.place(), tokenized));
  require(!questions.empty(), command.file.string(),
          R"( has no rows; expected lines such as {"prompt": "The sky is", "choices": [" blue", " green"]})");

  std::vector<Choices*> choices(questions.size());
  std::ranges::transform(questions, choices.begin(), [](Question& question) { return &question.choices; });
  int64_t correct = 0;
  const auto report = [&](size_t index) { correct += report_question(questions[index]) ? 1 : 0; };
  t5 != nullptr ? score_all(*t5, trained.job.runtime, choices, report)
                : score_all(*causal, trained.job.runtime, choices, report);

  const int64_t labelled = std::ranges::count_if(questions, [](const Question& one) { return one.label.has_value(); });
  if (labelled > 0) {
    log::info("accuracy ", fixed(static_cast<double>(correct) / static_cast<double>(labelled), 4), " (",
              with_commas(correct), " of ", with_commas(labelled), " rows with a label)");
  }
  return 0;
}

}  // namespace keel::tasks::lm
