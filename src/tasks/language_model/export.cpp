#include <iostream>
#include <set>

#include "commands/job.hpp"
#include "core/log.hpp"
#include "data/text/tokenizer_files.hpp"
#include "data/text/whole_file.hpp"
#include "models/transformer/hf_export.hpp"
#include "models/transformer/hf_keel_export.hpp"
#include "tasks/language_model/commands.hpp"
#include "tasks/language_model/export_folder.hpp"
#include "tasks/language_model/export_gguf.hpp"
#include "tasks/language_model/pending_output.hpp"
#include "tasks/language_model/source.hpp"
#include "tasks/language_model/spec.hpp"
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

/// Writes a run's model or its adapters into folders.
class Exporter {
 public:
  Exporter(const LmTask& task, const fs::path& run, const PendingOutput& pending)
      : task_(task),
        model_(task.config().model),
        source_(Source::of_run(run)),
        base_checksum_(run::model_checksum(run / run::kBaseFolder)),
        ids_(special_ids(task, run)),
        // transformers would predict padding like any token. So keel's own is cut off, and one that was asked for is
        // barred.
        rows_(std::max(model_.vocabulary, task.vocabulary())),
        is_own_(models::needs_keel_architecture(model_)),
        config_((is_own_ ? models::keel_architecture_config : models::hf_config)(model_, rows_)),
        pending_(pending) {}

  [[nodiscard]] bool is_own_architecture() const { return is_own_; }
  [[nodiscard]] std::string architecture() const { return config_["architectures"][0]; }

  /// The source's. But LoRA's updates are often smaller than a step of a 16-bit weight, which would round them away.
  [[nodiscard]] std::string usual_precision() const { return model_.lora.rank > 0 ? "fp32" : source_precision(); }

  void write_model(const fs::path& folder, const nn::LazyTensors& weights, const std::string& precision) const {
    const WeightType type = weight_type(precision);
    Json config = config_;
    config["torch_dtype"] = type.name;  // Versions 4 and 5 both read this spelling.
    config.update(ids_);
    write_companions(folder);
    write_file(folder / "config.json", json_text(config));
    const auto tensors = is_own_ ? models::keel_architecture_tensors : models::hf_tensors;
    write_weights(folder / "model.safetensors", tensors(weights, model_, rows_), type.dtype, pending_);
  }

  /// `folder` will be moved to `target`. `frozen` has the names of the base's weights.
  void write_adapter(const fs::path& folder, const fs::path& target, const nn::LazyTensors& weights,
                     const nn::TensorMap& frozen, const std::string& precision) const {
    require(!is_own_, "PEFT has no adapters for this model's fused projections; leave out --adapter");
    const models::PeftBase base =
        adapts_original() ? original_base(target) : write_base(folder, target, weights, frozen);
    const models::PeftAdapter adapter = models::peft_adapter(weights, model_, base);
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
    return settings(source_->original->config) == settings(config_);
  }

  [[nodiscard]] models::PeftBase original_base(const fs::path& target) const {
    const Source::Original& original = *source_->original;
    std::error_code absent;
    require(!fs::equivalent(original.folder, target, absent), target.string(),
            " holds the model that these adapters need; choose another --out");
    if (!fs::exists(original.folder))
      log::warning("the adapters belong on the model that was in ", original.folder,
                   "; say where it is now in base_model_name_or_path of adapter_config.json");
    return {original.folder, original.model_type};
  }

  [[nodiscard]] models::PeftBase write_base(const fs::path& folder, const fs::path& target, nn::LazyTensors weights,
                                            const nn::TensorMap& frozen) const {
    log::info("the run knows no Hugging Face folder with the model that it adapts, so that goes into ",
              (target / kAdapterBaseFolder).string());
    std::erase_if(weights, [&](const auto& named) { return !frozen.contains(named.first); });
    write_model(folder / kAdapterBaseFolder, weights, "fp32");
    return {target / kAdapterBaseFolder, config_["model_type"]};
  }

  /// The tokenizer's files and generation_config.json.
  void write_companions(const fs::path& folder) const {
    make_folders(folder);
    const LmDataConfig& data = task_.config().data;
    text::TokenizerFiles files = text::exported_tokenizer(data.tokenizer, data.tokenizing);
    if (!data.chat_template.empty())
      files["chat_template.jinja"] = text::read_whole(data.chat_template, text::kSettingsLimit);
    for (const auto& [name, content] : files) write_file(folder / name, content);

    Json generation = source_ ? source_->generation : Json::object();
    generation.update(ids_);
    std::set<int64_t> barred =
        reading_fields("suppress_tokens", [&] { return generation.value("suppress_tokens", std::set<int64_t>()); });
    for (int64_t padding = task_.vocabulary(); padding < rows_; ++padding) barred.insert(padding);
    if (!barred.empty()) generation["suppress_tokens"] = barred;
    write_file(folder / "generation_config.json", json_text(generation));
  }

  const LmTask& task_;
  const models::CausalLmConfig& model_;
  std::optional<Source> source_;
  std::string base_checksum_;
  Json ids_;
  int64_t rows_;
  bool is_own_;
  Json config_;
  const PendingOutput& pending_;
};

/// `folder` will be moved to `target`. Returns what it holds.
std::string write_for_transformers(const ExportCommand& command, const commands::TrainedModel& trained,
                                   const fs::path& folder, const fs::path& target, const PendingOutput& pending) {
  const Exporter exporter(trained.task_as<LmTask>(language_model_spec()), command.model.run, pending);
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
  const auto& task = trained.task_as<LmTask>(language_model_spec());
  require(!command.adapter || task.config().model.lora.rank > 0, command.model.run.string(),
          " was trained without lora.rank, so it has no adapters; leave out --adapter");

  const fs::path target = absolute_folder(out);
  const PendingOutput pending(target);
  make_folders(target.parent_path());
  StagedPath staged(target);
  std::string form = concat("as GGUF in ", command.gguf, "\nNext: ollama create NAME -f ", (out / kModelfile).string());
  if (command.gguf.empty()) {
    form = write_for_transformers(command, trained, staged.path(), target, pending);
  } else {
    write_gguf(task, command.model.run, trained.weights, command.gguf, staged.path(), pending);
  }
  pending.stop_if_interrupted();
  staged.commit();
  std::cout << out.string() << ": the model of step " << trained.step << ", " << form << "\n";
  return 0;
}

}  // namespace keel::tasks::lm
