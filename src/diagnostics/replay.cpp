// A replay is a short training run in a child process: from the bundle's state, on the bundle's batch. If it fails,
// it leaves a bundle of its own, which the parent compares with the first.

#include <iostream>

#include "commands/starting_weights.hpp"
#include "core/log.hpp"
#include "core/process.hpp"
#include "core/terminal.hpp"
#include "diagnostics/commands.hpp"
#include "nn/safetensors.hpp"
#include "run/bundle.hpp"
#include "train/trainer.hpp"

namespace keel::diagnostics {
namespace {

using run::CrashReport;

/// These guards judge a stretch of steps on the host, and may trip some steps later when the bits differ.
bool is_slow(const std::string& guard) { return guard == "memory_growth" || guard == "divergence"; }

std::string recorded(const CrashReport& report, const std::string& name) {
  const auto found = std::ranges::find(report.environment, name, &std::pair<std::string, std::string>::first);
  return found == report.environment.end() ? "auto" : found->second;
}

int attempt_here(const ReplayCommand& command, const CrashReport& report, const RuntimeOptions& options) {
  commands::Settings settings(commands::stored_config(command.bundle, command.overrides));
  if (!settings.train.precision) {  // On this machine `auto` may mean another.
    const Strings as_it_was{"train.precision=" + recorded(report, "precision")};
    settings = commands::Settings(commands::stored_config(command.bundle, command.overrides + as_it_was));
  }
  const commands::Job job(std::move(settings), options, commands::Job::Weights::unset);
  log::info(job.runtime.describe());
  const int64_t step = report.failure.step;
  train::Training training{*job.task, job.runtime, job.settings.train, job.settings.guards,
                           job.settings.config.resolved_yaml()};
  training.injections = report.injections;
  training.is_replay = true;
  training.start_folder = command.bundle / "checkpoint";
  training.replayed_step = step;
  training.replayed_rollbacks = report.rollbacks;
  training.stop_after = step + (is_slow(report.failure.guard) ? training.guards.memory_growth_steps + 2 : 0);
  // A divergence goes on through the run's own batches, and may have been found at its last step.
  const bool is_divergence = report.failure.cause() == Cause::divergence;
  if (!is_divergence) training.train.steps = std::max(training.train.steps, *training.stop_after);
  if (report.micro_batch_rows < training.train.batch_size) training.micro_batch_rows = report.micro_batch_rows;

  const fs::path batch_file = command.bundle / "batch.safetensors";
  if (fs::exists(batch_file) && report.failure.stage != Stage::evaluation && !is_divergence) {
    training.replayed_batch =
        nn::Batch::of(nn::from_safetensors(MappedFile(batch_file).bytes(), batch_file), batch_file);
  }
  if (report.has_checkpoint) {
    training.start = run::read_checkpoint(training.start_folder, run::CheckpointParts::all);
    job.load_base(command.bundle);
  }
  if (!training.start || training.replayed_batch.rows == 0 || report.state_step < step - 1) {
    log::info("the bundle's state is that after step ", report.state_step, ", so this replay reads the run's data");
    training.data_fingerprint = job.task->load_data();
    require(!training.start || training.start->progress.data_fingerprint == training.data_fingerprint,
            "the run's data has changed since it failed");
    if (!training.start) commands::set_starting_weights(job, command.bundle);
  }
  run::RunWriter run(command.attempt);
  return train::train(std::move(training), &run).exit_code;
}

struct Attempt {
  [[nodiscard]] std::string outcome() const {
    if (reproduced) return "still fails";
    return failure ? concat("fails otherwise: ", failure->guard, " at step ", failure->step) : "the failure goes away";
  }

  ChildResult child;
  std::optional<Failure> failure;
  std::map<std::string, std::string> environment;
  bool reproduced = false;
};

Attempt attempt_in_child(const ReplayCommand& command, const CrashReport& original, const RuntimeOptions& options,
                         const Strings& more_overrides) {
  const TempFolder folder;
  Strings arguments =
      Strings{own_executable(), "replay", command.bundle, "--attempt", folder / "run"} + options.arguments();
  for (const std::string& setting : command.overrides + more_overrides)
    arguments = arguments + Strings{"--set", setting};
  Attempt attempt{Child(arguments).wait()};
  if (fs::exists(folder / "run/crashes")) {
    const CrashReport again = CrashReport::read(fs::directory_iterator(folder / "run/crashes")->path());
    attempt.failure = again.failure;
    attempt.environment = {again.environment.begin(), again.environment.end()};
    attempt.reproduced = again.failure.guard == original.failure.guard &&
                         (again.failure.step == original.failure.step || is_slow(again.failure.guard));
  } else if (attempt.child.exit_code != 0) {
    std::cerr << printable(attempt.child.err);
    const int code = attempt.child.exit_code;
    throw Error(code >= 2 && code <= 5 ? static_cast<ExitCode>(code) : ExitCode::check_failed,
                concat("the replay could not run (exit ", code, ")"));
  }
  return attempt;
}

/// The run's own flags, and on top of them those given now. The device is this machine's matter, but a run that chose
/// the CPU stays there.
RuntimeOptions replay_options(const CrashReport& report, RuntimeOptions given) {
  const RuntimeOptions& own = report.options;
  for (const Switch& option : switches()) given.*option.value |= own.*option.value;
  if (given.device == "auto" && own.device == "cpu") given.device = "cpu";
  if (given.backend == "auto" && recorded(report, "backend") == "reference") given.backend = "reference";
  if (given.memory_limit.empty()) given.memory_limit = own.memory_limit;
  return given;
}

void bisect(const ReplayCommand& command, const CrashReport& report, const RuntimeOptions& options,
            const Attempt& first) {
  const commands::Settings settings(commands::stored_config(command.bundle, command.overrides));
  const auto changed = [&](const auto& change) {
    RuntimeOptions other = options;
    change(other);
    return other;
  };
  struct Suspect {
    std::string name;
    std::string flag;
    bool in_use;
    RuntimeOptions options;
    Strings overrides;
  };
  const auto uses = [&](const char* what, const char* value) { return first.environment.at(what) == value; };
  std::vector<Suspect> suspects = {
      {"precision", "--no-amp", !uses("precision", "fp32"),
       changed([](RuntimeOptions& o) { o.no_amp = true, o.backend = "auto"; })},
      {"backend", "--backend reference", uses("backend", "cuda"),
       changed([](RuntimeOptions& o) { o.backend = "reference"; })},
      {"graphs", "--no-graphs", uses("graphs", "on"), changed([](RuntimeOptions& o) { o.no_graphs = true; })},
  };
  for (const commands::TaskSpec* task : commands::registered_tasks()) {
    for (const auto& [name, setting, in_use] : task->suspects)
      suspects.push_back({name,
                          "--set " + setting,
                          task == settings.spec && in_use(settings.config, report.failure.step),
                          options,
                          {setting}});
  }
  Strings cures;
  for (const Suspect& suspect : suspects) {
    const std::optional<Attempt> attempt =
        suspect.in_use ? std::optional(attempt_in_child(command, report, suspect.options, suspect.overrides))
                       : std::nullopt;
    std::cout << "  " << suspect.name << " (" << suspect.flag << "): " << (attempt ? attempt->outcome() : "not in use")
              << "\n"
              << std::flush;
    if (attempt && !attempt->failure) cures.push_back(suspect.name);
  }
  std::cout << (cures.empty() ? "None of them makes it go away: look at the data and the weights"
                              : "It goes away with a change of: " + join(cures, ", "))
            << "\n";
}

}  // namespace

int execute(const ReplayCommand& command, const RuntimeOptions& options) {
  const CrashReport report = CrashReport::read(command.bundle);
  if (!command.attempt.empty()) return attempt_here(command, report, options);

  const Failure& failure = report.failure;
  log::info("replaying ", failure.guard, " at step ", failure.step,
            report.injections.empty() ? "" : ", planted by --inject " + join(report.injections, " "));
  if (!command.overrides.empty())
    log::warning(
        "--set does not change what the bundle's batch holds: its rows and noise, the learning rate and other "
        "scheduled values");
  const RuntimeOptions merged = replay_options(report, options);
  const Attempt attempt = attempt_in_child(command, report, merged, {});
  std::cerr << printable(attempt.child.err);
  if (!attempt.reproduced) {
    std::cout << "Not reproduced: "
              << (attempt.failure ? "it " + attempt.outcome() : concat("step ", failure.step, " passed")) << "\n";
    return static_cast<int>(ExitCode::check_failed);
  }
  std::cout << "Reproduced: " << failure.guard << " at step " << attempt.failure->step << "\n" << std::flush;
  if (command.bisect) bisect(command, report, merged, attempt);
  return 0;
}

}  // namespace keel::diagnostics
