#include "commands/import.hpp"

#include <iostream>

#include "core/process.hpp"
#include "models/forecasting/published.hpp"
#include "models/import/hub.hpp"
#include "tasks/forecaster/spec.hpp"

namespace keel::tasks::forecast {
namespace {

/// Gentler than the defaults, which are for training from noise.
constexpr const char* kFineTuning = R"(task: forecaster
train: {batch_size: 8, lr: 1e-4, warmup_steps: 20, log_every: 10}
)";

}  // namespace

fs::path tokenizer_folder(const std::string& model, const std::string& given) {
  if (!given.empty()) return fs::exists(given) ? fs::path(given) : models::model_folder(given);
  if (!model.starts_with("NeoQuasar/Kronos-") || fs::exists(model)) return {};
  return models::model_folder(model.ends_with("-mini") ? "NeoQuasar/Kronos-Tokenizer-2k"
                                                       : "NeoQuasar/Kronos-Tokenizer-base");
}

bool import_model(const commands::ImportCommand& command, const RuntimeOptions& /*options*/) {
  const auto source =
      forecasting::PublishedModel::find(command.folder, tokenizer_folder(command.name, command.tokenizer));
  if (!source) return false;
  require(command.attention == "full", "--attention is for language models; a forecaster has no model.attention");
  const Strings rate = source->name == "Chronos-2" ? Strings{"train.lr=1e-5", "train.steps=200"} : Strings{};
  commands::Import imported(command, kFineTuning, source->settings + rate);
  const nn::Parameters& parameters = imported.job.task->parameters();
  imported.write(source->weights(parameters));

  const std::string run = command.out.string();
  std::cout << run << ": " << source->name << ", " << with_commas(parameters.trainable_count())
            << " parameters\n\nNext: " << own_command("backtest ") << run << " FILE --horizon 24\n      "
            << own_command("forecast ") << run << " FILE --horizon 24\n";
  if (source->name != "Kronos") {
    std::cout << "      " << own_command("train ") << (command.out / "config.yaml").string()
              << " --set data.path=FILE --out runs/tuned\n";
  }
  return true;
}

}  // namespace keel::tasks::forecast
