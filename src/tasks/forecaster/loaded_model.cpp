#include "core/log.hpp"
#include "models/forecasting/published.hpp"
#include "models/import/hub.hpp"
#include "nn/safetensors.hpp"
#include "tasks/forecaster/forecaster.hpp"
#include "tasks/forecaster/spec.hpp"

namespace keel::tasks::forecast {
namespace {

/// The makers forecast so, and results then agree between devices.
constexpr const char* kInFp32 = "train.precision=fp32";

commands::ModelChoice for_forecasting(commands::ModelChoice choice) {
  Config stored = commands::stored_config(run::RunFolder(choice.run).path(), {});
  choice.overrides.insert(choice.overrides.begin(), "data.one_calendar=false");
  require(&commands::read_task(stored) == &forecaster_spec(), choice.run.string(), " is ",
          commands::read_task(stored).title, ", and this command takes ", forecaster_spec().title);
  if (!train::TrainConfig::read(stored).precision) choice.overrides.insert(choice.overrides.begin(), kInFp32);
  return choice;
}

/// Only a name with an owner is looked for on the hub, so that a mistyped run is not.
bool is_published(const fs::path& name) {
  return fs::exists(name)
             ? !run::RunFolder::is_run(name) && fs::exists(name / "config.json")
             : std::ranges::count(name.string(), '/') == 1 && name.is_relative() && !fs::exists(name.parent_path());
}

}  // namespace

LoadedModel::LoadedModel(const Request& request, const RuntimeOptions& options)
    : is_best_(request.model.checkpoint == "best") {
  const std::string name = request.model.run;
  if (!is_published(name)) {
    require(request.tokenizer.empty(), "--tokenizer is for a published Kronos; a run has its own");
    trained_.emplace(for_forecasting(request.model), options);
    return;
  }
  require(is_best_, "--checkpoint is for runs, and ", name, " is a published model");
  const fs::path folder = models::model_folder(name);
  const auto source = forecasting::PublishedModel::find(folder, tokenizer_folder(name, request.tokenizer));
  require(source.has_value(), name, " is none of the forecasters that keel knows: Chronos-2, Toto 1.0 and Kronos");
  const Config config = Config::parse("task: forecaster", folder / "config.json",
                                      Strings{kInFp32} + source->settings + request.model.overrides);
  const nn::Parameters& parameters =
      published_.emplace(commands::Settings(config), options, commands::Job::Weights::unset).task->parameters();
  config.check(parameters.lora().rank == 0, "lora.rank", "a published model has no adapters");
  nn::load_state_dict(parameters.state_dict(), source->weights(parameters), folder);
  log::info(source->name, " on ", job().runtime.describe());
}

const ForecasterTask& LoadedModel::task() const { return dynamic_cast<const ForecasterTask&>(*job().task); }

bool LoadedModel::blends(const SampleOptions& sampling) const {
  return task().config().calibrates && !sampling.deterministic_path &&
         (step() > 0 || job().settings.config.is_overridden("forecast.calibrate"));
}

std::vector<int64_t> LoadedModel::ends_of_training(const series::Table& table) const {
  return series::ends_of_training(trained_ ? trained_rows_of(trained_->run.path()) : std::vector<series::TrainedRows>(),
                                  table);
}

void LoadedModel::take_final_weights() const {
  if (step() == 0 || !is_best_ || task().config().final_share == 0) return;
  const fs::path file = trained_->run.path() / kFinalWeights;
  if (!fs::exists(file)) {
    log::info(
        "the run is not complete, so the model has learned only its training part; keel train --resume completes it");
    return;
  }
  nn::load_state_dict(task().parameters().state_dict(), nn::open_safetensors(std::make_shared<MappedFile>(file), file),
                      file);
  log::info("forecasting with ", file.string(), ", which has learned the newest rows too");
}

}  // namespace keel::tasks::forecast
