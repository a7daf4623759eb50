#include <iostream>

#include "commands/baseline.hpp"
#include "commands/run_copies.hpp"
#include "commands/starting_weights.hpp"
#include "core/log.hpp"
#include "core/terminal.hpp"
#include "errors/diagnose.hpp"
#include "train/evaluation.hpp"

namespace keel::commands {
namespace {

bool asks_for_other_data(const EvalCommand& command) {
  const auto is_about_data = [](const std::string& setting) { return setting.starts_with("data"); };
  return !command.data.empty() || std::ranges::any_of(command.model.overrides, is_about_data);
}

/// A model with the rows to evaluate it on. Unless the user asks for others, they are those that its run held out.
struct ModelWithRows {
  ModelWithRows(const EvalCommand& command, const RuntimeOptions& options) {
    ModelChoice choice = command.model;
    const fs::path run = run::RunFolder(choice.run).path();
    if (!asks_for_other_data(command))
      choice.overrides =
          choice.overrides + copies_of_missing_files(Settings(stored_config(run, choice.overrides)), run);
    model.emplace(choice, options);
    if (!command.data.empty()) {
      model->job.task->load_evaluation_data(command.data, command.split.has_value());
      return;
    }
    if (load_data()) return;
    if (asks_for_other_data(command)) {
      log::warning("this is not the data of the run, so these rows may not be those that were held out");
      return;
    }

    const std::vector<StoredFile>& files = model->job.settings.spec->files;
    const auto copy = std::ranges::find(files, "data.path", &StoredFile::backs_up);
    if (copy != files.end() && fs::exists(run / copy->name)) {
      log::info("the data has changed since training; using the run's copy, ", (run / copy->name).string());
      choice.overrides.push_back(concat("data.path=", run / copy->name));
      model.emplace(choice, options);
      if (load_data()) return;
    }
    throw InputError("the data of ", run.string(), " has changed since training, so the rows that it would hold out ",
                     "now may have been trained on. Name rows that the model has not seen with --data FILE");
  }

  /// Returns whether it is the run's. An import has none.
  bool load_data() {
    fingerprint = model->job.task->load_data();
    return model->data_fingerprint.empty() || fingerprint == model->data_fingerprint;
  }

  std::optional<TrainedModel> model;
  std::string fingerprint;  ///< Empty for a file of --data.
};

run::Metrics evaluate_in_memory(const Job& job, train::Split split) {
  for (int64_t rows = job.settings.train.eval_batch_size;; rows /= 2) {
    try {
      return train::evaluate(*job.task, job.runtime, job.settings.guards, split, rows);
    } catch (const std::exception& error) {
      if (rows == 1 || job.settings.config.is_overridden("train.eval_batch_size") || !errors::is_out_of_memory(error))
        throw;
    }
  }
}

run::Metrics measure(const EvalCommand& command, const TrainedModel& model) {
  const Job& job = model.job;
  const train::Split split = command.split == "test" ? train::Split::test : train::Split::val;
  const std::string part = command.data.empty() || command.split ? train::split_name(split) : "all";
  job.task->measure_start({job.runtime, model.run.path(), [&](const std::function<void()>& work) {
                             const nn::Parameters& parameters = job.task->parameters();
                             load_kept_weights(parameters, model.run.path());
                             work();
                             nn::load_state_dict(parameters.state_dict(), model.run.model(concat(model.step)).model,
                                                 model.run.path());
                           }});
  run::Metrics line;
  line.set("step", model.step).set("split", part);
  line.merge(evaluate_in_memory(job, split));
  const TaskSpec& spec = *job.settings.spec;
  if (spec.test_metrics != nullptr && part != "val") line.merge(spec.test_metrics(model, split));
  return line;
}

}  // namespace

std::string test_line(const fs::path& run, const RuntimeOptions& options) {
  const EvalCommand command{.model = {run}, .split = "test"};
  return measure(command, *ModelWithRows(command, options).model).json();
}

int execute(const EvalCommand& command, const RuntimeOptions& options) {
  const BaselineCheck check(command.baseline, command.save_baseline, command.tolerance);
  const ModelWithRows loaded(command, options);
  const Job& job = loaded.model->job;
  const run::Metrics line = measure(command, *loaded.model);
  const TerminalEscaper escaper(std::cout);
  std::cout << (command.json ? line.json() + "\n" : line.table()) << std::flush;

  check.finish({job.settings.spec->name, loaded.fingerprint, concat(version_text(), "; ", job.runtime.describe()),
                Json::parse(line.json())},
               job.task->metric_names());
  return 0;
}

}  // namespace keel::commands
