#include <iostream>

#include "commands/job.hpp"
#include "core/log.hpp"
#include "data/chat/json_lines.hpp"
#include "tasks/language_model/commands.hpp"
#include "tasks/language_model/completion.hpp"
#include "tasks/language_model/scorer.hpp"
#include "tasks/language_model/spec.hpp"

namespace keel::tasks::lm {
namespace {

struct Question {
  Json row;
  std::string place;
  Choices choices;
  std::optional<int64_t> label;
};

Question read_question(Json row, const std::string& place, const LmTask& task) {
  Question question{std::move(row), place};
  const std::string prompt = chat::field(question.row, "prompt", "", place);
  const Json& choices = chat::field(question.row, "choices", Json::array(), place);
  require(!choices.empty(), place, ": \"choices\" is empty");
  Strings texts;
  for (const Json& choice : choices) {
    require(choice.is_string(), place, ": choice ", texts.size(), " must be a string, but is ", choice.type_name());
    texts.push_back(choice);
  }
  question.choices = Choices::of(prompt, texts, task, place);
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
  const auto& task = trained.task_as<LmTask>(language_model_spec());
  std::vector<Question> questions;
  while (std::optional<Json> row = lines.next())
    questions.push_back(read_question(*std::move(row), lines.place(), task));
  require(!questions.empty(), command.file.string(),
          R"( has no rows; expected lines such as {"prompt": "The sky is", "choices": [" blue", " green"]})");

  std::vector<Choices*> choices(questions.size());
  std::ranges::transform(questions, choices.begin(), [](Question& question) { return &question.choices; });
  int64_t correct = 0;
  score_all(task, trained.job.runtime, choices,
            [&](size_t index) { correct += report_question(questions[index]) ? 1 : 0; });

  const int64_t labelled = std::ranges::count_if(questions, [](const Question& one) { return one.label.has_value(); });
  if (labelled > 0) {
    log::info("accuracy ", fixed(static_cast<double>(correct) / static_cast<double>(labelled), 4), " (",
              with_commas(correct), " of ", with_commas(labelled), " rows with a label)");
  }
  return 0;
}

}  // namespace keel::tasks::lm
