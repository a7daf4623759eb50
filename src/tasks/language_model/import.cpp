#include "commands/import.hpp"

#include <iostream>

#include "commands/job.hpp"
#include "core/log.hpp"
#include "core/process.hpp"
#include "data/text/tokenizer.hpp"
#include "data/text/tokenizer_files.hpp"
#include "models/t5/t5_files.hpp"
#include "models/transformer/hf_export.hpp"
#include "models/transformer/hf_generation.hpp"
#include "models/transformer/hf_import.hpp"
#include "tasks/language_model/attention_mass.hpp"
#include "tasks/language_model/commands.hpp"
#include "tasks/language_model/passkey.hpp"
#include "tasks/language_model/source.hpp"
#include "tasks/language_model/spec.hpp"
#include "tasks/language_model/t5_task.hpp"
#include "tasks/language_model/task.hpp"

namespace keel::tasks::lm {
namespace {

using commands::ImportCommand;

constexpr int64_t kFineTuningLength = 2048;
constexpr int64_t kLongestMeasured = 8192;

/// Gentler than the defaults, which are for training from noise.
constexpr const char* kFineTuning = R"(task: language_model
train: {batch_size: 4, lr: 1e-4, warmup_steps: 20, log_every: 10}
guards: {out_of_memory: auto}
)";

void note_table(int64_t rows, int64_t tokens, bool tied) {
  if (tokens > rows) {
    log::warning("the tokenizer has ", with_commas(tokens), " tokens and the table ", with_commas(rows),
                 " rows, so the embeddings and the ", tied ? "tied " : "", "head grow by ", with_commas(tokens - rows),
                 ". New rows start at the mean of the old, whose logits stay as they were");
  } else if (tokens < rows) {
    log::info("the table has ", with_commas(rows), " rows and the tokenizer ", with_commas(tokens),
              " tokens; the other ", with_commas(rows - tokens), " are padding, kept but never predicted");
  }
}

/// The selected branch alone, unless a setting is about the others. Then the blocks are scored from short means, since
/// a dense model has not learnt to make a key stand out of a long one.
Strings conversion_sizes(const ImportCommand& command) {
  if (command.attention != "nsa") return {};
  const auto sets = [&](const Strings& starts) {
    return std::ranges::any_of(command.overrides, [&](const std::string& setting) {
      return std::ranges::any_of(starts,
                                 [&](const std::string& start) { return setting.starts_with("model.nsa." + start); });
    });
  };
  const bool has_own_spans = sets({"span=", "stride="});
  if (!has_own_spans && !sets({"branches=all", "choice=", "compression=", "gate", "force="}))
    return selected_branch_alone();
  return Strings{"model.nsa.choice=compressed", "model.nsa.selected=64"} +
         (has_own_spans ? Strings{} : Strings{"model.nsa.span=4", "model.nsa.stride=4"});
}

Source source_of(const models::HfModel& model) {
  Config config = Config::parse(kFineTuning, (model.folder / "config.json").string(),
                                model.settings + Strings{"model.attention=full"});
  const auto unchanged = models::CausalLmConfig::read(config, model.max_length);
  const c10::ScalarType type = models::StoredWeights(model.folder, unchanged.family->usual_name).usual_type();
  return {precision_name(type), model.generation,
          Source::Original{absolute_folder(model.folder), model.model_type,
                           models::hf_config(unchanged, model.table_rows)}};
}

/// The run is whole with its checkpoint, whose checksum is added to the `source` after that.
void write_import(commands::Import& imported, const nn::LazyTensors& weights, text::TokenizerFiles files,
                  Source source) {
  if (const Strings keys = models::unapplied_generation_keys(source.generation); !keys.empty())
    log::warning("keel generate does not apply the model's ", join(keys, ", "), "; an export keeps such settings");
  const fs::path& out = imported.command.out;
  files[kSourceFile] = source.text();
  imported.job.settings.config.resolve_as("data.tokenizer", {absolute_folder(out) / "tokenizer.json"});
  source.original->checksum = run::model_checksum(imported.write(weights, files));
  write_file(out / kSourceFile, source.text());
}

fs::path tokenizer_of(const ImportCommand& command) {
  fs::path tokenizer = command.tokenizer.empty() ? command.folder / "tokenizer.json" : command.tokenizer;
  require(!command.tokenizer.empty() || fs::exists(tokenizer), command.folder.string(),
          " has no tokenizer.json; name one with --tokenizer");
  return tokenizer;
}

void import_t5(const ImportCommand& command, const models::HfJson& json) {
  require(command.attention == "full", "NSA is for decoders, and T5 keeps its own attention; leave out --attention");
  const Strings settings = models::t5_settings(json);
  commands::Import imported(command, kFineTuning, settings + Strings{concat("data.tokenizer=", tokenizer_of(command))});
  const auto& task = dynamic_cast<const T5Task&>(*imported.job.task);
  imported.job.settings.config.check(task.config().model.lora.rank == 0, "lora.rank",
                                     "an import holds the whole model; give this key to keel train");
  const models::StoredWeights stored = models::open_t5_weights(command.folder);
  const fs::path generation = command.folder / "generation_config.json";
  Config unchanged = Config::parse(kFineTuning, json.name(), settings);
  write_import(
      imported, models::t5_weights(stored, task.config().model, task.parameters()),
      text::read_tokenizer_files(task.config().tokenizer),
      {precision_name(stored.usual_type()),
       models::read_generation_config(fs::exists(generation) ? models::HfJson(generation) : json,
                                      fs::exists(generation)),
       Source::Original{absolute_folder(command.folder), "t5", models::hf_config(models::T5Config::read(unchanged))}});
  if (command.is_quiet) return;
  const std::string run = command.out;
  std::cout << run << ": T5, " << with_commas(task.parameters().trainable_count())
            << " parameters\n\nNext: " << own_command("generate ") << run
            << " --prompt 'translate English to German: Good morning'\n      " << own_command("tune ") << run
            << " FILE --out runs/tuned\n";
}

void report_conversion(const fs::path& run, const fs::path& data, const RuntimeOptions& options) {
  const commands::TrainedModel converted({.run = run}, options);
  auto& task = dynamic_cast<LmTask&>(*converted.job.task);
  task.load_evaluation_data(data, false);
  std::vector<int32_t> text = held_out_text(task);
  require(!text.empty(), "--data ", data.string(), " has no plain text to measure the conversion on");
  text.resize(std::min({std::ssize(text), task.config().model.max_length, kLongestMeasured}));
  const double mass = measure_attention_mass(task, converted.job.runtime, text).number("attention_mass");
  std::cout << "After " << with_commas(std::ssize(text)) << " tokens of " << data.string()
            << ", the chosen blocks hold " << fixed(100 * mass, 1) << "% of dense attention's mass\n";
}

}  // namespace

bool import_model(const ImportCommand& command, const RuntimeOptions& options) {
  const fs::path& out = command.out;
  if (const fs::path file = command.folder / "config.json";
      fs::is_regular_file(file) && models::HfJson(file).at("model_type") == "t5") {
    import_t5(command, models::HfJson(file));
    return true;
  }
  const auto source = models::HfModel::read(command.folder);
  const fs::path tokenizer = tokenizer_of(command);
  const bool declared = Config::parse(kFineTuning, "keel import", command.overrides).flag("data.declared_tokens", true);
  const int64_t tokens = text::load_tokenizer(tokenizer, {.declared_tokens = declared})->size();
  source.require_special_ids_within(std::max(tokens, source.table_rows));

  // Where the choice is keel's, the table is padded to a size that matrix products are fast at.
  const Strings derived{concat("model.vocabulary=", tokens >= source.table_rows ? 0 : source.table_rows),
                        concat("model.attention=", command.attention), concat("data.tokenizer=", tokenizer),
                        concat("data.sequence_length=", std::min(source.max_length, kFineTuningLength))};
  commands::Import imported(command, kFineTuning, source.settings + derived + conversion_sizes(command));
  commands::Job& job = imported.job;
  Config& config = job.settings.config;
  const auto& task = dynamic_cast<const LmTask&>(*job.task);
  const LmConfig& language = task.config();
  const models::CausalLmConfig& model = language.model;
  config.check(language.data.tokenizer == tokenizer, "data.tokenizer", "name it with --tokenizer");
  config.check(model.decoder.specs.front().attention.compression == nn::Compression::mean, "model.nsa.compression",
               "an MLP would start as noise and choose blocks at random, so an import takes mean");
  config.check(model.lora.rank == 0, "lora.rank", "an import holds the whole model; give this key to keel train");
  require(command.attention != "nsa" || model.decoder.layers_with(nn::AttentionKind::nsa) > 0,
          "--attention nsa replaces full attention, and every layer of this model has a window");
  require(command.attention != "nsa" || model.decoder.specs.front().attention.heads.key_size < 256,
          "--attention nsa: its kernels take no heads of 256, so this model would be slower than it is now");
  const nn::Parameters& parameters = job.task->parameters();
  config.check(parameters.state_dict().at("embedding").size(0) >= source.table_rows, "model.vocabulary",
               concat("the model's table has ", source.table_rows, " rows"));
  const nn::LazyTensors weights = source.weights(parameters, model);
  note_table(source.table_rows, tokens, model.tie_embeddings);

  text::TokenizerFiles files = task.tokenizer_files();
  if (!command.tokenizer.empty()) text::keep_chat_template(command.folder, task.tokenizer(), files);
  write_import(imported, weights, files, source_of(source));

  if (command.is_quiet) return true;
  std::cout << out.string() << ": " << with_commas(parameters.trainable_count()) << " parameters, " << command.attention
            << " attention\n";
  if (!command.data.empty()) {
    report_conversion(out, command.data, options);
  } else if (command.attention == "nsa") {
    std::cout << "To see how much of dense attention's mass the chosen blocks hold: " << own_command("eval ")
              << out.string() << " --data FILE --attention-mass " << std::min(source.max_length, kLongestMeasured)
              << "\n";
  }
  std::cout << "\nNext: " << own_command("generate ") << out.string() << " --prompt 'Once upon a time'\n      "
            << own_command("eval ") << out.string() << " --data FILE\n      " << own_command("train ")
            << (out / "config.yaml").string() << " --set data.path=FILE --out runs/tuned\n";
  return true;
}

}  // namespace keel::tasks::lm
