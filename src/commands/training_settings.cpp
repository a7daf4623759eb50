#include "commands/training_settings.hpp"

#include "commands/run_copies.hpp"
#include "commands/shipped_configs.hpp"
#include "commands/starting_weights.hpp"
#include "core/migrations.hpp"

namespace keel::commands {
namespace {

bool has_config(const fs::path& run) { return run::RunFolder::is_run(run) && fs::exists(run / "config.yaml"); }

train::TrainConfig train_config_of(Config config) { return train::TrainConfig::read(config); }
fs::path init_from_of(const Config& config) { return train_config_of(config).init_from; }

bool sets_key(const Strings& settings, const std::string& key) {
  return std::ranges::any_of(settings, [&](const std::string& setting) { return setting.starts_with(key + "="); });
}

/// Whether stored weights compute another function under another value of the key.
bool describes_weights(const std::string& key) { return key.starts_with("model.") || sets_key(former_defaults(), key); }

void inherit(Config& config, const fs::path& run, bool resumes) {
  const Settings origin(config_as_stored(run));
  if (origin.spec != &read_task(config)) return;
  // Adapters keep their tokens. They keep their alpha and targets too, unless those are set; an import has none.
  const bool has_adapters = fs::exists(run / run::kBaseFolder);
  const Strings of_adapters =
      has_adapters ? Strings{"lora.alpha", "lora.targets", "lora.base", kTrainedTokens} : Strings{};
  if (has_adapters) config.forget(kTrainedTokens);
  if (has_adapters && Config(config).number("lora.alpha", 0, kNonNegative) == 0) config.forget("lora.alpha");
  if (has_adapters && Config(config).texts("lora.targets").empty()) config.forget("lora.targets");

  // The steps of so many epochs are known only with the data; until then, those of the run stand in.
  const bool counts_epochs = resumes && train_config_of(config).epochs > 0;
  if (counts_epochs) config.forget("train.steps");

  Strings settings = counts_epochs ? Strings{concat("train.steps=", origin.train.steps)} : Strings{};
  if (resumes && !config.is_overridden("train.max_epochs")) {  // A run may have begun without that limit.
    config.forget("train.max_epochs");
    settings.push_back(concat("train.max_epochs=", origin.train.max_epochs));
  }
  for (const auto& [key, value] : origin.config.resolved()) {
    const bool is_of_data =
        resumes && key.starts_with("data.") && (!origin.is_source(key) || sets_key(former_reading(), key));
    if (describes_weights(key) || is_of_data || (resumes && key.starts_with("dpo.")) ||
        std::ranges::count(of_adapters, key) > 0)
      settings.push_back(concat(key, "=", value));
  }
  config.fall_back_on(settings, run / "config.yaml");
}

}  // namespace

TrainingSettings read_training_settings(const TrainCommand& command) {
  Config config = load_config(command.config, command.overrides);
  fs::path earlier_run;
  if (const fs::path holder = command.config.has_parent_path() ? command.config.parent_path() : ".";
      command.config.filename() == "config.yaml" && run::RunFolder::is_run(holder)) {
    if (!config.is_overridden("train.init_from")) earlier_run = holder;
    migrate(config, command.config);
    use_files_beside(config, holder);
  }

  const fs::path init_from = init_from_of(config);
  if (command.resume && has_config(command.out)) {
    inherit(config, command.out, /*resumes=*/true);
    if (init_from == init_from_of(config_as_stored(command.out))) earlier_run = command.out;
  } else if (const fs::path origin = run_of_weights(init_from); earlier_run.empty() && has_config(origin)) {
    inherit(config, origin, /*resumes=*/false);
  }
  const auto complete = read_task(config).complete_config;
  if (complete != nullptr && !(command.resume && has_config(command.out))) complete(config);
  if (command.resume) config.set(copies_of_missing_files(Settings(config), command.out));
  return {Settings(std::move(config)), earlier_run};
}

}  // namespace keel::commands
