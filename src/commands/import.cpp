#include "commands/import.hpp"

#include "models/import/hub.hpp"

namespace keel::commands {

Import::Import(const ImportCommand& given, const char* fine_tuning, const Strings& settings)
    : command(given),
      job(Settings(Config::parse(fine_tuning, given.folder / "config.json", settings + given.overrides)),
          {.device = "cpu"}, Job::Weights::shapes_only) {}

fs::path Import::write(const nn::LazyTensors& weights, const std::map<std::string, std::string>& files) {
  run::RunWriter writer(command.out);
  if (command.overwrite) clear_run(writer);
  for (const auto& [name, content] : files) write_file(command.out / name, content);
  fs::path checkpoint = absolute_folder(writer.folder().checkpoint_folder(0));
  job.settings.config.resolve_as("train.init_from", {checkpoint});
  run::TrainState state{.model = weights};
  writer.start_after(state.progress, job.settings.config.resolved_yaml());
  writer.save(state);
  return checkpoint;
}

int execute(const ImportCommand& command, const RuntimeOptions& options) {
  require(command.data.empty() || command.attention == "nsa",
          "--data measures a conversion, so it needs --attention nsa");
  ImportCommand own = command;
  if (own.out.empty()) own.out = "runs" / absolute_folder(command.folder).filename();
  if (run::RunFolder::is_run(own.out)) {
    require(command.overwrite, own.out.string(),
            " already holds a run. Replace it with --overwrite, or choose another --out");
  } else {
    run::RunFolder::require_unused(own.out);
  }
  own.name = command.folder;
  own.folder = models::model_folder(own.name);
  for (const TaskSpec* spec : registered_tasks()) {
    if (spec->import_model != nullptr && spec->import_model(own, options)) return 0;
  }
  throw InputError(command.folder.string(), " holds no model of this program's tasks");
}

}  // namespace keel::commands
