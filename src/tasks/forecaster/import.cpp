#include <iostream>

#include "commands/job.hpp"
#include "core/process.hpp"
#include "models/forecasting/published.hpp"
#include "tasks/forecaster/spec.hpp"

namespace keel::tasks::forecast {
namespace {

/// Gentler than the defaults, which are for training from noise.
constexpr const char* kFineTuning = R"(task: forecaster
train: {batch_size: 8, lr: 1e-4, warmup_steps: 20, log_every: 10}
)";

}  // namespace

bool import_model(const commands::ImportRequest& request) {
  const auto source = forecasting::PublishedModel::find(request.folder, request.tokenizer);
  if (!source) return false;
  commands::Job job(commands::Settings(Config::parse(kFineTuning, (request.folder / "config.json").string(),
                                                     source->settings + request.overrides)),
                    {.device = "cpu"}, commands::Job::Weights::shapes_only);
  const nn::Parameters& parameters = job.task->parameters();
  run::TrainState state{.model = source->weights(parameters)};

  run::RunWriter writer(request.out);
  if (request.overwrite) commands::clear_run(writer);
  Config& config = job.settings.config;
  config.resolve_as("train.init_from", {absolute_folder(writer.folder().checkpoint_folder(0))});
  writer.start_after(state.progress, config.resolved_yaml());
  writer.save(state);

  const std::string run = request.out.string();
  std::cout << run << ": " << source->name << ", " << with_commas(parameters.trainable_count())
            << " parameters\n\nNext: " << own_command("backtest ") << run << " FILE --horizon 24\n      "
            << own_command("forecast ") << run << " FILE --horizon 24\n";
  if (source->name == "Toto") {
    std::cout << "      " << own_command("train ") << writer.folder().config_file().string()
              << " --set data.path=FILE --out runs/tuned\n";
  }
  return true;
}

}  // namespace keel::tasks::forecast
