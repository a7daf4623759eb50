// keel tune: an import, a config that suits the data, and an ordinary training run.

#include <cmath>
#include <iostream>

#include "commands/job.hpp"
#include "core/log.hpp"
#include "models/import/hub.hpp"
#include "tasks/language_model/commands.hpp"
#include "tasks/language_model/loader.hpp"
#include "tasks/language_model/spec.hpp"
#include "tasks/language_model/t5_task.hpp"
#include "tasks/language_model/task.hpp"

namespace keel::tasks::lm {
namespace {

constexpr int64_t kLoraRank = 16;
constexpr double kLoraRate = 2e-4;
constexpr double kFullRate = 2e-5;
constexpr double kPreferenceRateShare = 0.1;
constexpr int64_t kTextLength = 2048;
constexpr int64_t kMostStepTokens = 16384;
constexpr int64_t kLeastEpochSteps = 40;          // Of small data, so that the rate can warm up and decay.
constexpr int64_t kTokensOfAnEpoch = 10'000'000;  // Less data is seen up to three times.
constexpr int64_t kValidations = 6;
constexpr int64_t kValuesPerAdapterByte = 8;  // Of the base, for adapters of rank 16 with their optimizer.
constexpr int64_t kBlockValuesPerWidth = 32;  // A token's activations in a recomputed block.

struct DataSize {
  int64_t tokens = 0;
  int64_t length = 0;  ///< Of a row that holds the longest example.
  bool has_pairs = false;
  int64_t earlier_rank = 0;
  Json settings;                       ///< The data.* keys that the base needs.
  std::optional<int64_t> base_values;  ///< If the base could be held in 4 bits.
  int64_t width = 0;
};

/// What the base was once trained on, and how that was read, says nothing about this data.
commands::TrainedModel shape_of(const TuneCommand& command, const fs::path& base, Strings reading) {
  reading = reading + Strings{"data.bad_characters=stop", "data.encoding=utf-8"};
  std::ranges::copy_if(command.train.overrides, std::back_inserter(reading),
                       [](const std::string& setting) { return setting.starts_with("data."); });
  return {{.run = base, .overrides = reading}, {.device = "cpu"}, commands::Job::Weights::shapes_only};
}

DataSize measure_for_t5(const TuneCommand& command, const fs::path& base) {
  const commands::TrainedModel model = shape_of(command, base, {});
  const auto& task = model.task_as<T5Task>(language_model_spec());
  const PackedRows rows(task.examples_in({command.data}), T5TaskConfig().sequence_length);
  return {rows.size() * rows.length(),
          rows.length(),
          false,
          task.config().model.lora.rank,
          {{"tokenizer", task.config().tokenizer}}};
}

DataSize measure_data(const TuneCommand& command, const fs::path& base) {
  const commands::TrainedModel model = shape_of(command, base, {"data.literal=false", "data.text_field=text"});
  const auto& task = model.task_as<LmTask>(language_model_spec());
  LmDataConfig data = task.config().data;
  const int64_t limit = data.sequence_length = task.config().model.max_length;
  const Mixture all = Loader(data, task.tokenizer(), task.chat_options()).load_whole(command.data);
  DataSize size{.has_pairs = all.has_pairs()};
  if (const auto* corpus = std::get_if<Corpus>(&all.parts[0].rows))
    size = {corpus->size(), std::min(corpus->size() / kLeastEpochSteps + 1, kTextLength)};
  for (const Conversation* example : all.conversations()) {
    size.tokens += example->size();
    size.length = std::max(size.length, example->size());
  }
  size.length = std::min((size.length + 63) / 64 * 64, limit);
  size.earlier_rank = task.config().model.lora.rank;
  size.base_values = 0;
  for (const nn::Parameter& parameter : task.parameters().all()) *size.base_values += parameter.value.numel();
  size.width = task.config().model.decoder.shape.width;
  size.settings = {{"tokenizer", data.tokenizer}};
  if (!data.chat_template.empty()) size.settings["chat_template"] = data.chat_template;
  return size;
}

/// Whether a frozen base as it is leaves too little memory even for one row, with all that a step can do to save some.
bool needs_4_bits(const DataSize& size, int64_t length, const Runtime& runtime) {
  if (!size.base_values) return false;
  const auto value_bytes = static_cast<int64_t>(c10::elementSize(runtime.precision()));
  const int64_t needed = *size.base_values * value_bytes + *size.base_values / kValuesPerAdapterByte +
                         length * size.width * kBlockValuesPerWidth * value_bytes;
  return needed > platform::memory(runtime.device(), true).capacity / 16 * 15;
}

/// As the text of a config. The model's own keys are inherited from train.init_from.
std::string plan(const TuneCommand& command, const fs::path& base, const RuntimeOptions& options) {
  const bool has_encoder = is_t5(commands::stored_config(base, {}));
  const DataSize size = (has_encoder ? measure_for_t5 : measure_data)(command, base);
  Config wishes = Config::parse("task: language_model", "keel tune", command.train.overrides);
  const int64_t rank = wishes.integer("lora.rank", size.earlier_rank > 0 ? size.earlier_rank : kLoraRank, 0);
  const int64_t length = wishes.integer("data.sequence_length", size.length, 2);
  const int64_t rows = wishes.integer(
      "train.batch_size", std::max<int64_t>(std::min(size.tokens / kLeastEpochSteps, kMostStepTokens) / length, 1), 1);
  const int64_t step_tokens = rows * length * wishes.integer("train.accumulation", 1, 1);
  const double epochs = wishes.number(
      "train.epochs", static_cast<double>(std::clamp<int64_t>(kTokensOfAnEpoch / size.tokens, 1, 3)), kPositive);
  const int64_t steps = wishes.integer(
      "train.steps", std::llround(epochs * static_cast<double>(size.tokens) / static_cast<double>(step_tokens)), 1);
  const double rate = wishes.number(
      "train.lr", (rank > 0 ? kLoraRate : kFullRate) * (size.has_pairs ? kPreferenceRateShare : 1), kPositive);
  const bool is_tight =
      rank > 0 && needs_4_bits(size, length, Runtime(options, train::TrainConfig::read(wishes).precision));
  const bool in_4_bits = wishes.word("lora.base", is_tight ? "nf4" : "full", {"full", "nf4"}) == "nf4";
  std::cout << "Plan: " << (size.has_pairs ? "DPO, with " : "")
            << (rank > 0 ? concat("LoRA of rank ", rank) : "all weights") << (in_4_bits ? " on a base in 4 bits" : "")
            << " at a rate of " << rate << ", for "
            << (wishes.is_overridden("train.steps") ? concat(steps, " steps") : concat(epochs, " epochs"))
            << ", in batches of " << rows << " x " << with_commas(length) << " tokens\n"
            << std::flush;

  const auto every = [&](int64_t times) { return std::max<int64_t>(steps / times, 1); };
  Json config = {{"task", "language_model"},
                 {"data", {{"path", command.data}, {"sequence_length", length}}},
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
  if (in_4_bits) config["lora"]["base"] = "nf4";
  config["data"].update(size.settings);
  if (!has_encoder) config["data"]["max_documents"] = std::max<int64_t>(length / 16, 32);
  return json_text(config);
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
    write_file(train.config, plan(command, base, options));
  }
  return commands::execute(train, options);
}

}  // namespace keel::tasks::lm
