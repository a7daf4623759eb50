#pragma once

#include <functional>
#include <memory>

#include "core/config.hpp"
#include "core/json.hpp"
#include "run/metrics.hpp"
#include "runtime/options.hpp"

// Declared only, so that this header stays free of LibTorch and of CLI11.
namespace keel {
class Runtime;
namespace bench {
class Bench;
}
namespace cli {
class CommandLine;
}
namespace nn {
class Parameters;
}
namespace train {
class Task;
enum class Split;
}  // namespace train
}  // namespace keel

namespace keel::commands {

struct ImportCommand;
struct TrainedModel;

/// Builds the model into `parameters`, after checking that the runtime's backend supports it. It reads no data.
using TaskBuilder = std::function<std::unique_ptr<train::Task>(const Runtime&, nn::Parameters parameters)>;

/// What Task::write_files() may put into a run's folder.
struct StoredFile {
  std::string name;
  /// If it is the copy of a file that a config key names. The copy then serves in its place, in crash bundles too.
  std::string key;
  /// The same, but the copy serves only once that file is gone, and bundles do not hold it.
  std::string backs_up;
  bool is_bundled = !key.empty();  ///< Whether crash bundles hold it.
};

/// Overrides that let a config train without its data.
struct Trial {
  Strings overrides;
  std::string size;  ///< Of a row, such as "512 tokens".
};

/// A feature that `replay --bisect` turns off.
struct Suspect {
  std::string name;
  std::string setting;
  bool (*in_use)(Config config, int64_t step);
};

/// What `keel repro` shows: a crash as plain LibTorch code meets it, and as keel does.
struct KnownCrash {
  std::string name;
  std::string summary;
  void (*raw)(const RuntimeOptions&);
  int (*guarded)(const RuntimeOptions&);
};

struct BenchSuite {
  std::string name;
  void (*run)(bench::Bench&);
};

/// All that the commands know of a task. Only the first three fields are needed.
struct TaskSpec {
  std::string name;   ///< The config's `task`.
  std::string title;  ///< For messages, with its article.
  TaskBuilder (*read_config)(Config& config);
  /// Before a new run: sets the keys that follow from its data, and that the model's shape depends on.
  void (*complete_config)(Config& config) = nullptr;

  std::vector<StoredFile> files;
  /// The data.* keys that say where the data is or how it is read. They may change on resuming, and differ between
  /// ranks, since the data's fingerprint is compared instead.
  Strings source_keys = {"data.path"};
  /// For a task whose validation loss does not rank its checkpoints.
  bool last_is_best = false;
  /// Throws an InputError unless the weights of a run with the config `origin` suit a run with `config`.
  void (*check_init_from)(Config config, Config origin) = nullptr;
  /// The same whenever stored weights are loaded, for changes of the model that need advice of their own.
  void (*check_model)(Config config, Config origin) = nullptr;

  /// On the first rank, once a run is complete.
  void (*after_training)(const fs::path& run, const RuntimeOptions& options) = nullptr;

  /// Declares the task's own commands and flags.
  void (*add_commands)(cli::CommandLine& line) = nullptr;
  /// Writes the run, if the folder holds a model of this task's, and says whether it does. Tasks are asked in order.
  bool (*import_model)(const ImportCommand& command, const RuntimeOptions& options) = nullptr;
  std::string_view starter_config;  ///< What `keel init` writes.
  /// What `keel eval` adds on rows that the run was not validated on.
  run::Metrics (*test_metrics)(const TrainedModel& model, train::Split split) = nullptr;

  /// Fields to add to a run in the report's JSON, and the script that draws them; src/report/page.js says how.
  Json (*report_data)(const fs::path& run, const std::string& split, const RuntimeOptions& options) = nullptr;
  std::string_view report_script;

  /// For `doctor` and `bench`, with rows of about 1 / `divisor` of the configured length.
  Trial (*trial)(Config config, int64_t divisor) = nullptr;
  std::vector<Suspect> suspects;
  std::vector<KnownCrash> known_crashes;
  std::vector<BenchSuite> bench_suites;
  /// The shipped configs on which `bench guards` times a step.
  std::string gpu_config;
  std::string cpu_config;
};

/// The tasks of this program. keel's are in src/tasks/registry.cpp; another program may link another list.
std::vector<const TaskSpec*> registered_tasks();

/// The one that the config's `task` names.
const TaskSpec& read_task(Config& config);
const TaskSpec& task_of_run(const fs::path& run);

/// One list of each task's, end to end.
template <typename Item>
std::vector<Item> of_all_tasks(std::vector<Item> TaskSpec::* list) {
  std::vector<Item> all;
  for (const TaskSpec* task : registered_tasks()) all.insert(all.end(), (task->*list).begin(), (task->*list).end());
  return all;
}

}  // namespace keel::commands
