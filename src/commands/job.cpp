#include "commands/job.hpp"

#include <torch/headeronly/version.h>

#include "core/log.hpp"
#include "core/migrations.hpp"
#include "core/version.hpp"
#include "errors/diagnose.hpp"
#include "kernels/common/launch.hpp"

namespace keel::commands {
namespace {

std::unique_ptr<train::Task> build_task(const Settings& settings, const Runtime& runtime, Job::Weights weights) {
  try {
    nn::Parameters parameters(weights == Job::Weights::shapes_only ? c10::kMeta : runtime.device(),
                              settings.train.seed);
    parameters.defer_initialization();
    std::unique_ptr<train::Task> task = settings.build_task(runtime, std::move(parameters));
    if (weights == Job::Weights::initialized) task->parameters().initialize(task->parameters().all());
    return task;
  } catch (const c10::Error& error) {
    if (!errors::is_out_of_memory(error)) throw;
    throw DeviceError(
        "out_of_memory: the model's weights alone do not fit into the ",
        bytes_text(platform::memory(runtime.device(), true).capacity), " that ", platform::describe(runtime.device()),
        " has for this process, and training takes four times their size. Free some memory, or use a smaller model");
  }
}

/// Where both are left to keel, a model that the kernels do not take runs on the reference.
std::unique_ptr<train::Task> build_task_on_any_backend(const Settings& settings, Runtime& runtime,
                                                       Job::Weights weights) {
  try {
    return build_task(settings, runtime, weights);
  } catch (const ops::BeyondKernels& shape) {
    if (settings.train.precision || runtime.options().backend != "auto") throw;
    runtime.use_reference(shape.reason);
    return build_task(settings, runtime, weights);
  }
}

nn::LazyTensors stored_base(const fs::path& folder) {
  require(fs::exists(folder / run::kBaseFolder), folder.string(), " has no folder '", run::kBaseFolder,
          "', in which a run with lora.rank keeps the weights that it adapts");
  return run::read_checkpoint(folder / run::kBaseFolder, run::CheckpointParts::model).model;
}

}  // namespace

bool load_unchecked(const fs::path& checkpoint, const nn::TensorMap& targets) {
  try {
    nn::load_state_dict(targets, run::unchecked_checkpoint(checkpoint, run::CheckpointParts::model).model, checkpoint);
    return true;
  } catch (const InputError&) {
    return false;
  }
}

const TaskSpec& read_task(Config& config) {
  const std::vector<const TaskSpec*> tasks = registered_tasks();
  Strings names;
  for (const TaskSpec* task : tasks) names.push_back(task->name);
  return **std::ranges::find(tasks, config.word("task", std::nullopt, names), &TaskSpec::name);
}

const TaskSpec& task_of_run(const fs::path& run) {
  Config config = Config::load(run::RunFolder(run).config_file());
  return read_task(config);
}

Settings::Settings(Config unread)
    : config(std::move(unread)),
      spec(&read_task(config)),
      build_task(spec->read_config(config)),
      train(train::TrainConfig::read(config)),
      guards(guards::GuardConfig::read(config)) {
  config.finish();
}

bool Settings::is_source(const std::string& key) const {
  return key == "train.init_from" || std::ranges::count(spec->source_keys, key) > 0;
}

Job::Job(Settings given, const RuntimeOptions& options, Weights weights)
    : settings(std::move(given)),
      runtime(options, settings.train.precision),
      task(build_task_on_any_backend(settings, runtime, weights)) {
  if (options.no_guards)
    settings.guards.out_of_memory = std::exchange(settings.guards, guards::GuardConfig::none()).out_of_memory;
}

void Job::load_base(const fs::path& folder) const {
  if (task->parameters().lora().rank > 0) task->parameters().load_base(stored_base(folder), folder / run::kBaseFolder);
}

StepRunner::StepRunner(Settings settings, const RuntimeOptions& options)
    : job(std::move(settings), options),
      step(*job.task, job.runtime, job.settings.train, job.settings.guards),
      queue(step) {
  job.task->load_data();
  job.task->fit_statistics();
}

train::StepResult StepRunner::run(int64_t number, const nn::Batch& host_batch) {
  queue.submit(number, host_batch);
  return queue.take();
}

Config config_as_stored(const fs::path& folder) {
  const fs::path file = folder / "config.yaml";
  Config config = Config::load(file);
  migrate(config, file);
  config.fall_back_on(former_reading(), file);
  return config;
}

Config stored_config(const fs::path& folder, const Strings& overrides) {
  Config config = config_as_stored(folder);
  for (const StoredFile& file : read_task(config).files) {
    if (!file.key.empty() && fs::exists(folder / file.name))
      config.set({concat(file.key, "=", folder / file.name)});  // A path prints in quotes.
  }
  config.set(overrides);
  return config;
}

std::string checkpoint_of_task(const run::RunFolder& run, const std::string& which) {
  const std::vector<int64_t> steps = run.checkpoint_steps();
  if (which != "best" || steps.empty() || !task_of_run(run.path()).last_is_best) return which;
  return run.healthy_step_at_stop(steps.back() - 1) ? which : "last";
}

// The checksum of large weights takes longer than opening the device, warming up and loading them, so it runs beside
// all three. But a second thread may read the environment only if the Runtime will not write it.
TrainedModel::TrainedModel(const ModelChoice& choice, const RuntimeOptions& options, Job::Weights how,
                           const WarmUp& warm_up)
    : TrainedModel(
          choice, options, how, warm_up,
          std::async(options.deterministic || options.launch_blocking ? std::launch::deferred : std::launch::async,
                     [&choice] {
                       const run::RunFolder folder(choice.run);
                       return folder.model(checkpoint_of_task(folder, choice.checkpoint));
                     })) {}

TrainedModel::TrainedModel(const ModelChoice& choice, const RuntimeOptions& options, Job::Weights how,
                           const WarmUp& warm_up, std::future<run::TrainState> stored)
    : run(choice.run), job(Settings(stored_config(choice.run, choice.overrides)), options, how) {
  const Settings& settings = job.settings;
  if (settings.spec->check_model != nullptr) settings.spec->check_model(settings.config, stored_config(choice.run, {}));
  if (warm_up) warm_up(job);
  const nn::Parameters& parameters = job.task->parameters();
  const std::optional<int64_t> likely = run.likely_step(checkpoint_of_task(run, choice.checkpoint));
  const bool is_loaded = how != Job::Weights::shapes_only && likely &&
                         load_unchecked(run.checkpoint_folder(*likely), parameters.state_dict());
  const run::TrainState checkpoint = stored.get();
  step = checkpoint.progress.step;
  data_fingerprint = checkpoint.progress.data_fingerprint;
  const std::string source = run.checkpoint_folder(step);
  if (how == Job::Weights::shapes_only) {
    weights = parameters.base().empty() ? nn::LazyTensors() : stored_base(choice.run);
    nn::require_same_tensors(parameters.base(), weights, (choice.run / run::kBaseFolder).string());
    nn::require_same_tensors(parameters.state_dict(), checkpoint.model, source);
    weights.insert(checkpoint.model.begin(), checkpoint.model.end());
    return;
  }
  if (!is_loaded || likely != step) nn::load_state_dict(parameters.state_dict(), checkpoint.model, source);
  job.load_base(choice.run);
  log::info(source, " on ", job.runtime.describe());
}

Strings task_files(const fs::path& run) {
  std::vector<StoredFile> files;
  try {
    files = task_of_run(run).files;
  } catch (const InputError&) {
    files = of_all_tasks(&TaskSpec::files);  // It ended before it had a config.
  }
  Strings names;
  for (const StoredFile& file : files) names.push_back(file.name);
  return names;
}

void clear_run(run::RunWriter& writer) { writer.clear(task_files(writer.folder().path())); }

std::string version_text() {
  const std::string built = kernels::architectures();
  return concat("keel ", version(), ", LibTorch ", TORCH_VERSION, ", ",
                built.empty() ? "built without CUDA" : concat("CUDA ", gpu::runtime_version(), " for ", built));
}

int report_error(const std::exception& error) {
  if (const auto* own = dynamic_cast<const Error*>(&error)) {
    const auto* stop = dynamic_cast<const TrainingError*>(&error);
    log::error(stop != nullptr ? stop->failure.guard + ": " : "", own->what());
    return static_cast<int>(own->code());
  }
  if (dynamic_cast<const fs::filesystem_error*>(&error) != nullptr) {
    log::error(error.what());
    return static_cast<int>(ExitCode::write);
  }
  const Failure failure = errors::diagnose(error);
  log::error(failure.guard, ": ", failure.message);
  return static_cast<int>(failure.code);
}

}  // namespace keel::commands
