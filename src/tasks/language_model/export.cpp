#include <iostream>
#include <set>

#include "commands/job.hpp"
#include "core/log.hpp"
#include "data/text/tokenizer_files.hpp"
#include "data/text/whole_file.hpp"
#include "models/t5/t5_files.hpp"
#include "models/transformer/hf_export.hpp"
#include "models/transformer/hf_keel_export.hpp"
#include "tasks/language_model/commands.hpp"
#include "tasks/language_model/export_folder.hpp"
#include "tasks/language_model/export_gguf.hpp"
#include "tasks/language_model/pending_output.hpp"
#include "tasks/language_model/source.hpp"
#include "tasks/language_model/spec.hpp"
#include "tasks/language_model/t5_task.hpp"
#include "tasks/language_model/task.hpp"

namespace keel::tasks::lm {
namespace {

struct WeightType {
  c10::ScalarType dtype;
  const char* name;  ///< In config.json.
};

WeightType weight_type(const std::string& precision) {
  if (precision == "bf16") return {at::kBFloat16, "bfloat16"};
  return precision == "fp16" ? WeightType{at::kHalf, "float16"} : WeightType{at::kFloat, "float32"};
}

void write_weights(const fs::path& file, nn::LazyTensors tensors, c10::ScalarType dtype, const PendingOutput& pending) {
  for (auto& [name, tensor] : tensors) tensor.dtype = dtype;
  pending.write_tensors(file, std::move(tensors));
}

Json special_ids(const LmTask& task, const fs::path& run) {
  const models::CausalLmConfig& model = task.config().model;
  std::optional<int64_t> bos = model.bos_token;
  if (!bos) bos = task.tokenizer().end_of_text();
  const std::vector<int64_t> stops = task.stop_tokens(run);
  return {{"bos_token_id", bos ? Json(*bos) : Json()},
          {"eos_token_id", stops.empty()       ? Json()
                           : stops.size() == 1 ? Json(stops[0])
                                               : Json(stops)},
          {"pad_token_id", model.pad_token ? Json(*model.pad_token) : Json()}};
}

/// A run's model in the terms of `transformers`.
struct Exported {
  Json config;
  Json ids;
  models::HfForm form;
  std::function<nn::LazyTensors(const nn::LazyTensors&)> tensors;
  text::TokenizerFiles tokenizer;
  int64_t first_barred = 0;  ///< From this id on, up to `rows`.
  int64_t rows = 0;
  bool is_own_architecture = false;
  std::function<models::PeftBase(const std::string& folder, const std::string& model_type)> peft_base;
};

Exported exported(const LmTask& task, const fs::path& run) {
  const models::CausalLmConfig& model = task.config().model;
  const LmDataConfig& data = task.config().data;
  // transformers would predict padding like any token. So keel's own is cut off, and one that was asked for is barred.
  const int64_t rows = std::max(model.vocabulary, task.vocabulary());
  const bool is_own = models::needs_keel_architecture(model);
  text::TokenizerFiles files = text::exported_tokenizer(data.tokenizer, data.tokenizing);
  if (!data.chat_template.empty())
    files["chat_template.jinja"] = text::read_whole(data.chat_template, text::kSettingsLimit);
  const models::HfForm form = models::hf_form(model, rows);
  return {is_own ? models::keel_architecture_config(model, rows) : models::hf_config(model, rows),
          special_ids(task, run),
          form,
          [=](const nn::LazyTensors& weights) {
            return is_own ? models::keel_architecture_tensors(weights, model, rows) : models::hf_tensors(weights, form);
          },
          files,
          task.vocabulary(),
          rows,
          is_own,
          [=](const std::string& folder, const std::string& type) {
            return models::PeftBase{folder, models::text_module_of(model, type)};
          }};
}

Exported exported(const T5Task& task) {
  using models::T5Config;
  const models::HfForm form = models::hf_form(task.config().model);
  return {
      .config = models::hf_config(task.config().model),
      .ids = {{"bos_token_id", Json()}, {"eos_token_id", T5Config::kEndToken}, {"pad_token_id", T5Config::kStartToken}},
      .form = form,
      .tensors = [=](const nn::LazyTensors& weights) { return models::hf_tensors(weights, form); },
      .tokenizer = text::read_tokenizer_files(task.config().tokenizer),
      .peft_base = [](const std::string& folder,
                      const std::string&) { return models::PeftBase{folder, "", "SEQ_2_SEQ_LM"}; }};
}

/// Writes a run's model or its adapters into folders.
class Exporter {
 public:
  Exporter(Exported model, const fs::path& run, const PendingOutput& pending)
      : model_(std::move(model)),
        source_(Source::of_run(run)),
        base_checksum_(run::model_checksum(run / run::kBaseFolder)),
        pending_(pending) {}

  [[nodiscard]] bool is_own_architecture() const { return model_.is_own_architecture; }
  [[nodiscard]] std::string architecture() const { return model_.config["architectures"][0]; }

  /// The source's. But LoRA's updates are often smaller than a step of a 16-bit weight, which would round them away.
  [[nodiscard]] std::string usual_precision() const { return model_.form.lora.rank > 0 ? "fp32" : source_precision(); }

  void write_model(const fs::path& folder, const nn::LazyTensors& weights, const std::string& precision) const {
    const WeightType type = weight_type(precision);
    Json config = model_.config;
    config["torch_dtype"] = type.name;  // Versions 4 and 5 both read this spelling.
    config.update(model_.ids);
    write_companions(folder);
    write_file(folder / "config.json", json_text(config));
    write_weights(folder / "model.safetensors", model_.tensors(weights), type.dtype, pending_);
  }

  /// `folder` will be moved to `target`. `frozen` has the names of the base's weights.
  void write_adapter(const fs::path& folder, const fs::path& target, const nn::LazyTensors& weights,
                     const nn::TensorMap& frozen, const std::string& precision) const {
    require(!model_.is_own_architecture,
            "PEFT has no adapters for this model's fused projections; leave out --adapter");
    const models::PeftBase base =
        adapts_original() ? original_base(target) : write_base(folder, target, weights, frozen);
    const models::PeftAdapter adapter = models::peft_adapter(weights, model_.form, base);
    write_companions(folder);
    write_file(folder / "adapter_config.json", json_text(adapter.config));
    write_weights(folder / "adapter_model.safetensors", adapter.tensors, weight_type(precision).dtype, pending_);
  }

 private:
  [[nodiscard]] std::string source_precision() const { return source_ ? source_->precision : "fp32"; }

  /// Whether LoRA's base is the model that was imported: with its weights, no more rows, and its settings.
  [[nodiscard]] bool adapts_original() const {
    if (!source_ || !source_->original || source_->original->checksum != base_checksum_) return false;
    const auto settings = [](nlohmann::json config) {
      config.erase("max_position_embeddings");
      return config;
    };
    return settings(source_->original->config) == settings(model_.config);
  }

  [[nodiscard]] models::PeftBase original_base(const fs::path& target) const {
    const Source::Original& original = *source_->original;
    std::error_code absent;
    require(!fs::equivalent(original.folder, target, absent), target.string(),
            " holds the model that these adapters need; choose another --out");
    if (!fs::exists(original.folder))
      log::warning("the adapters belong on the model that was in ", original.folder,
                   "; say where it is now in base_model_name_or_path of adapter_config.json");
    return model_.peft_base(original.folder, original.model_type);
  }

  [[nodiscard]] models::PeftBase write_base(const fs::path& folder, const fs::path& target, nn::LazyTensors weights,
                                            const nn::TensorMap& frozen) const {
    log::info("the run knows no Hugging Face folder with the model that it adapts, so that goes into ",
              (target / kAdapterBaseFolder).string());
    std::erase_if(weights, [&](const auto& named) { return !frozen.contains(named.first); });
    write_model(folder / kAdapterBaseFolder, weights, "fp32");
    return model_.peft_base(target / kAdapterBaseFolder, model_.config["model_type"]);
  }

  /// The tokenizer's files and generation_config.json.
  void write_companions(const fs::path& folder) const {
    make_folders(folder);
    for (const auto& [name, content] : model_.tokenizer) write_file(folder / name, content);

    Json generation = source_ ? source_->generation : Json::object();
    generation.update(model_.ids);
    if (const char* key = "decoder_start_token_id"; model_.config.contains(key)) generation[key] = model_.config[key];
    std::set<int64_t> barred =
        reading_fields("suppress_tokens", [&] { return generation.value("suppress_tokens", std::set<int64_t>()); });
    for (int64_t padding = model_.first_barred; padding < model_.rows; ++padding) barred.insert(padding);
    if (!barred.empty()) generation["suppress_tokens"] = barred;
    write_file(folder / "generation_config.json", json_text(generation));
  }

  Exported model_;
  std::optional<Source> source_;
  std::string base_checksum_;
  const PendingOutput& pending_;
};

/// `folder` will be moved to `target`. Returns what it holds.
std::string write_for_transformers(const ExportCommand& command, const commands::TrainedModel& trained,
                                   const fs::path& folder, const fs::path& target, const PendingOutput& pending) {
  const auto* t5 = dynamic_cast<const T5Task*>(trained.job.task.get());
  const Exporter exporter(
      t5 != nullptr ? exported(*t5) : exported(trained.task_as<LmTask>(language_model_spec()), command.model.run),
      command.model.run, pending);
  const std::string precision = command.precision.empty() ? exporter.usual_precision() : command.precision;
  if (command.adapter) {
    exporter.write_adapter(folder, target, trained.weights, trained.job.task->parameters().base(), precision);
  } else {
    exporter.write_model(folder, trained.weights, precision);
  }
  return concat("as ", command.adapter ? "an adapter of " : "", "a ", exporter.architecture(), " in ", precision,
                exporter.is_own_architecture() ? ", which transformers loads after `import keel`" : "");
}

}  // namespace

int execute(const ExportCommand& command, const RuntimeOptions& /*options*/) {
  const fs::path out =
      command.out.empty() ? command.model.run / (command.gguf.empty() ? "huggingface" : "gguf") : command.out;
  require_exportable_to(out, command.overwrite);
  const commands::TrainedModel trained(command.model, {.device = "cpu"}, commands::Job::Weights::shapes_only);
  require(!command.adapter || trained.task_as<train::Task>(language_model_spec()).parameters().lora().rank > 0,
          command.model.run.string(), " was trained without lora.rank, so it has no adapters; leave out --adapter");

  const fs::path target = absolute_folder(out);
  const PendingOutput pending(target);
  make_folders(target.parent_path());
  StagedPath staged(target);
  std::string form = concat("as GGUF in ", command.gguf, "\nNext: ollama create NAME -f ", (out / kModelfile).string());
  if (command.gguf.empty()) {
    form = write_for_transformers(command, trained, staged.path(), target, pending);
  } else {
    write_gguf(trained.task_as<LmTask>(language_model_spec()), command.model.run, trained.weights, command.gguf,
               staged.path(), pending);
  }
  pending.stop_if_interrupted();
  staged.commit();
  std::cout << out.string() << ": the model of step " << trained.step << ", " << form << "\n";
  return 0;
}

}  // namespace keel::tasks::lm
