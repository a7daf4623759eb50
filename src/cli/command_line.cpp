#include "cli/command_line.hpp"

#include "cli/flags.hpp"
#include "cli/program.hpp"
#include "core/log.hpp"

namespace keel::cli {

CommandLine::CommandLine() {
  Strings titles;
  Strings names;
  for (const commands::TaskSpec* task : commands::registered_tasks()) {
    titles.push_back(task->title);
    names.push_back(task->name);
  }
  app_.description("keel trains " + join(titles, " or ") + " from a YAML config.");
  app_.set_version_flag("--version", commands::version_text);
  app_.require_subcommand(0, 1);
  app_.footer("Start with:\n  keel train configs/quickstart.yaml");

  const auto [train, training] = add(
      "train", "Train a model", "keel train configs/quickstart.yaml --out runs/first --set train.lr=1e-3", train_flags);
  CLI::App& eval = add_command("eval", "Measure a run's model", "keel eval runs/first --split test --json",
                               [this] { return run_eval(); });
  eval_flags(eval, eval_);
  add_runtime_options(eval);
  data_commands_ = {{train, &training->overrides}, {&eval, &eval_.model.overrides}};
  CLI::App& generate =
      add_command("generate", "Draw samples from a run's model", "", [this] { return run_generate(); });
  generate_flags(generate, generate_);
  add_runtime_options(generate);
  add("predict", "Predict formulas' properties, with 90% intervals",
      "keel predict runs/supercon samples.csv > predictions.csv", predict_flags);
  add("suggest", "Pick the next experiments from a list of candidates",
      "keel suggest runs/alloys candidates.csv --maximize hardness --count 5", suggest_flags);
  add("cv", "Cross-validate a config on its table of formulas", "keel cv property --set data.path=gaps.csv", cv_flags);
  add("report", "Draw runs on one HTML page", "keel report runs/first runs/second --out report.html", report_flags);
  add("import", "Turn a Hugging Face model into a run", "keel import SmolLM2-135M-Instruct --out runs/smol",
      import_flags, false);
  add("init", "Write a commented config to start from", "keel init " + names.back() + " --out mine.yaml", init_flags,
      false)
      .first->get_option("TASK")
      ->check(CLI::IsMember(names));

  for (const commands::TaskSpec* task : commands::registered_tasks()) {
    if (task->add_commands != nullptr) task->add_commands(*this);
  }

  add("replay", "Reproduce a failure from its crash bundle", "keel replay runs/first/crashes/step-12 --bisect",
      replay_flags);
  add("repro", "Show a well-known crash, raw and as keel names it", "keel repro zero-gates", repro_flags);
  add("doctor", "Check this machine, or explain an error", "keel doctor configs/lm-tiny.yaml", doctor_flags);
  add("bench", "Time kernels and steps", "keel bench window --json", bench_flags);
}

CLI::App& CommandLine::add_command(const char* name, const char* summary, const std::string& example,
                                   std::function<int()> run) {
  return *app_.add_subcommand(name, summary)
              ->footer(example.empty() ? "Example:" : "Example:\n  " + example)
              ->callback([this, run = std::move(run)] { chosen_ = run; });
}

void CommandLine::add_runtime_options(CLI::App& sub) {
  sub.add_option("--device", options_.device, "auto, cpu, cuda or cuda:N")->capture_default_str();
  const char* group = "Debugging";
  sub.add_option("--backend", options_.backend, "keel's kernels, or their ATen reference")
      ->check(CLI::IsMember({"auto", "cuda", "reference"}))
      ->group(group);
  sub.add_option("--memory-limit", options_.memory_limit, "Cap tensor memory, as in 8GiB")->group(group);
  for (const Switch& option : switches()) sub.add_flag(option.flag, options_.*option.value, option.help)->group(group);
}

void CommandLine::add_data_flags(void (*fill)(CLI::App&, Strings&)) {
  for (const auto& [sub, overrides] : data_commands_) fill(*sub, *overrides);
}

void CommandLine::add_generator(const commands::TaskSpec& task, const char* example,
                                const std::function<void(CLI::App&)>& fill, std::function<void()> generate) {
  CLI::App& sub = *app_.get_subcommand("generate");
  sub.footer(concat(sub.get_footer(), "\n  ", example));
  const size_t shared = sub.get_options().size();
  fill(sub);
  const std::vector<CLI::Option*> options = sub.get_options();
  for (size_t i = shared; i < options.size(); ++i)
    generator_options_.emplace_back(options[i]->group("For " + task.title), &task);
  generators_[&task] = std::move(generate);
}

void CommandLine::add_evaluator(const commands::TaskSpec& task, const std::function<void(CLI::App&)>& fill,
                                const std::function<void()>& evaluate) {
  CLI::App& sub = *app_.get_subcommand("eval");
  const size_t shared = sub.get_options().size();
  fill(sub);
  const std::vector<CLI::Option*> options = sub.get_options();
  for (size_t i = shared; i < options.size(); ++i)
    evaluators_.emplace_back(
        options[i]->group("For " + task.title)->excludes("--split", "--baseline", "--save-baseline"), evaluate);
}

int CommandLine::run_eval() {
  const auto chosen = std::ranges::find_if(evaluators_, [](const auto& pair) { return pair.first->count() > 0; });
  if (chosen == evaluators_.end()) return execute(eval_, options_);
  chosen->second();
  return 0;
}

int CommandLine::run_generate() {
  const std::string run = generate_.model.run;
  const commands::TaskSpec& task = commands::task_of_run(run);
  require(generators_.contains(&task), run, " is ", task.title, ", which generates nothing");
  for (const auto& [option, owner] : generator_options_) {
    require(owner == &task || join(option->results(), "").empty(), option->get_name(), " is for ", owner->title,
            ", and ", run, " is ", task.title, "; see keel generate --help");
  }
  generators_.at (&task)();
  return 0;
}

int CommandLine::parse_and_run(int argc, char** argv) {
  try {
    app_.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return app_.exit(error);
    const std::vector<CLI::App*> used = app_.get_subcommands();
    throw InputError(error.what(), "; see keel ", used.empty() ? "" : used[0]->get_name() + " ", "--help");
  }
  require(chosen_ != nullptr, "name a command\n", app_.help());
  if (app_.got_subcommand("train") || app_.get_subcommands()[0]->get_name() == "tune")
    log::outlive_reader();  // Its result is the run's folder.
  return chosen_();
}

int parse_and_run(int argc, char** argv) { return CommandLine().parse_and_run(argc, argv); }

}  // namespace keel::cli
