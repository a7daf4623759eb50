// keel tune: an import, a config that suits the data, and an ordinary training run.

#include <cmath>
#include <iostream>

#include "commands/job.hpp"
#include "core/log.hpp"
#include "data/chat/json_lines.hpp"
#include "models/import/hub.hpp"
#include "tasks/language_model/commands.hpp"
#include "tasks/language_model/loader.hpp"
#include "tasks/language_model/preview.hpp"
#include "tasks/language_model/spec.hpp"
#include "tasks/language_model/task.hpp"

namespace keel::tasks::lm {
namespace {

constexpr int64_t kLoraRank = 16;
constexpr double kLoraRate = 2e-4;
constexpr double kFullRate = 2e-5;
constexpr int64_t kTextLength = 2048;
constexpr int64_t kMostStepTokens = 16384;
constexpr int64_t kLeastEpochSteps = 40;          // Of small data, so that the rate can warm up and decay.
constexpr int64_t kTokensOfAnEpoch = 10'000'000;  // Less data is seen up to three times.
constexpr int64_t kValidations = 6;
constexpr size_t kShownBytes = 2000;

struct DataSize {
  int64_t tokens = 0;
  int64_t length = 0;  ///< Of a row that holds the longest example.
};

/// Also shows what there is to learn.
DataSize measure_data(const LmTask& task, const fs::path& file) {
  LmDataConfig data = task.config().data;
  const int64_t limit = data.sequence_length = task.config().model.max_length;
  const Mixture all = Loader(data, task.tokenizer(), task.chat_options()).load_whole(file);
  DataSize size;
  for (const Mixture::Part& part : all.parts) {
    if (const auto* corpus = std::get_if<Corpus>(&part.rows)) {
      size.tokens += corpus->size();
      size.length = std::max(size.length, std::min(corpus->size() / kLeastEpochSteps + 1, kTextLength));
      std::cout << file.string() << ": " << with_commas(corpus->size()) << " tokens of text, all learned\n";
      continue;
    }
    const std::vector<Conversation>& examples = std::get<PackedConversations>(part.rows).conversations();
    int64_t learned = 0;
    for (const auto& [source, entry, positions] : examples) {
      learned += std::ranges::count(source->read(*entry, positions + 1).learned, true);
      size.tokens += positions;
      size.length = std::max(size.length, positions);
    }
    const std::string first = Preview::of(examples[0], task.tokenizer()).marked;
    const std::string shown = first.substr(0, valid_utf8_prefix(std::string_view(first).substr(0, kShownBytes)));
    std::cout << file.string() << ": " << with_commas(std::ssize(examples)) << " examples, with "
              << with_commas(learned) << " tokens to learn. The first, with those in ⟦ ⟧:\n\n"
              << shown << (shown.size() < first.size() ? "..." : "") << "\n\n";
  }
  size.length = std::min((size.length + 63) / 64 * 64, limit);
  return size;
}

/// As the text of a config. The model's own keys are inherited from train.init_from.
std::string plan(const TuneCommand& command, const fs::path& base) {
  // What the base was once trained on, and how that was read, says nothing about this data.
  Strings reading{"data.literal=false", "data.bad_characters=stop", "data.encoding=utf-8", "data.text_field=text"};
  std::ranges::copy_if(command.train.overrides, std::back_inserter(reading),
                       [](const std::string& setting) { return setting.starts_with("data."); });
  RuntimeOptions on_cpu;
  on_cpu.device = "cpu";
  const commands::TrainedModel model({.run = base, .overrides = reading}, on_cpu, commands::Job::Weights::shapes_only);
  const auto& task = model.task_as<LmTask>(language_model_spec());
  const DataSize size = measure_data(task, command.data);

  Config wishes = Config::parse("task: language_model", "keel tune", command.train.overrides);
  const int64_t earlier_rank = task.config().model.lora.rank;
  const int64_t rank = wishes.integer("lora.rank", earlier_rank > 0 ? earlier_rank : kLoraRank, 0);
  const int64_t length = wishes.integer("data.sequence_length", size.length, 2);
  const int64_t rows = wishes.integer(
      "train.batch_size", std::max<int64_t>(std::min(size.tokens / kLeastEpochSteps, kMostStepTokens) / length, 1), 1);
  const int64_t step_tokens = rows * length * wishes.integer("train.accumulation", 1, 1);
  const double epochs = wishes.number(
      "train.epochs", static_cast<double>(std::clamp<int64_t>(kTokensOfAnEpoch / size.tokens, 1, 3)), kPositive);
  const int64_t steps = wishes.integer(
      "train.steps", std::llround(epochs * static_cast<double>(size.tokens) / static_cast<double>(step_tokens)), 1);
  const double rate = wishes.number("train.lr", rank > 0 ? kLoraRate : kFullRate, kPositive);
  std::cout << "Plan: " << (rank > 0 ? concat("LoRA of rank ", rank) : "all weights") << " at a rate of " << rate
            << ", for " << (wishes.is_overridden("train.steps") ? concat(steps, " steps") : concat(epochs, " epochs"))
            << ", in batches of " << rows << " x " << with_commas(length) << " tokens\n"
            << std::flush;

  const auto every = [&](int64_t times) { return std::max<int64_t>(steps / times, 1); };
  Json config = {{"task", "language_model"},
                 {"data",
                  {{"path", command.data},
                   {"tokenizer", task.config().data.tokenizer},
                   {"sequence_length", length},
                   {"max_documents", std::max<int64_t>(length / 16, 32)}}},
                 {"lora", {{"rank", rank}}},
                 {"train",
                  {{"init_from", base},
                   {"epochs", epochs},
                   {"batch_size", rows},
                   {"lr", rate},
                   {"weight_decay", 0},
                   {"warmup_steps", every(20)},
                   {"log_every", every(50)},
                   {"eval_every", every(kValidations)},
                   {"checkpoint_every", every(kValidations)}}},
                 {"guards", {{"out_of_memory", "auto"}}}};
  if (const fs::path& file = task.config().data.chat_template; !file.empty()) config["data"]["chat_template"] = file;
  return json_text(config);
}

void give_verdict(const fs::path& run) {
  std::vector<Json> validations;
  chat::JsonLines lines(run::RunFolder(run).metrics_file());
  while (const std::optional<Json> line = lines.next()) {
    if (line->at("split") == "val" && line->at("loss").is_number()) validations.push_back(*line);
  }
  if (validations.size() < 2 || validations[0]["step"] != 0) return;
  const auto loss_of = [](const Json& line) { return line["loss"].get<double>(); };
  const Json& best = *std::ranges::min_element(validations.begin() + 1, validations.end(), {}, loss_of);
  std::cout << "\nHeld-out loss: " << fixed(loss_of(validations[0]), 3) << " before, and " << fixed(loss_of(best), 3)
            << " after step " << best["step"]
            << (loss_of(best) < loss_of(validations[0]) ? "\n" : ". The model has not become better\n");
}

}  // namespace

int execute(const TuneCommand& command, const RuntimeOptions& options) {
  commands::TrainCommand train = command.train;
  require(fs::exists(command.data), "there is no file or folder ", command.data.string());
  // It lies beside the run, which can then link to the imported weights and outlive them.
  const fs::path out = absolute_folder(train.out);
  const StagedPath scratch(out);
  if (train.resume) {
    require(run::RunFolder::is_run(out), "there is no run to resume in ", train.out.string());
    train.config = out / "config.yaml";
    train.overrides.insert(train.overrides.begin(), concat("data.path=", command.data));
  } else {
    require(train.overwrite || !run::RunFolder::is_run(out), train.out.string(),
            " already holds a run. Go on with --resume, replace it with --overwrite, or choose another --out");
    fs::path base = models::model_folder(command.model);
    make_folders(scratch.path());
    if (!run::RunFolder::is_run(base)) {
      const commands::ImportCommand own{.folder = base, .out = scratch.path() / "import", .is_quiet = true};
      commands::execute(own, options);
      base = own.out;
    }
    train.config = scratch.path() / "plan.yaml";
    write_file(train.config, plan(command, base));
  }
  const int code = commands::execute(train, options);
  if (code == 0) give_verdict(out);
  return code;
}

}  // namespace keel::tasks::lm
