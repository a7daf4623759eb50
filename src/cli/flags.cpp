#include "cli/flags.hpp"

#include "cli/formula_flags.hpp"

namespace keel::cli {
namespace {

void training_data_flags(CLI::App& sub, Strings& overrides) {
  add_encoding(sub, overrides);
  add_targets(sub, overrides);
  add_table_flags(sub, overrides);
  add_list_flag(sub, overrides, "--conditions", "data.conditions", "Columns such as pressure, for a property model")
      ->group("Formula tables");
}

}  // namespace

void train_flags(CLI::App& sub, commands::TrainCommand& c) {
  sub.add_option("CONFIG", c.config, "A YAML config")->required();
  sub.add_option("--out", c.out, "The run's folder; by default a new one under runs/");
  add_overrides(sub, c.overrides);
  training_data_flags(sub, c.overrides);
  CLI::Option* resume = sub.add_flag("--resume", c.resume, "Go on from the run's last checkpoint");
  CLI::Option* resume_from =
      sub.add_option("--resume-from", c.resume_from, "Go on from an earlier checkpoint, and set the later steps aside")
          ->type_name("STEP|healthy")
          ->check(
              [](const std::string& from) { return std::string(from.empty() ? "expected healthy or a step" : ""); });
  CLI::Option* if_exists = sub.add_flag("--resume-if-exists", c.resume_if_exists,
                                        "Resume if the folder holds a run, and otherwise start one")
                               ->excludes(resume_from);
  sub.add_flag("--overwrite", c.overwrite, "Replace the run that is in the folder")
      ->excludes(resume, resume_from, if_exists);
  sub.add_option("--stop-after", c.stop_after, "Checkpoint and stop after this step, leaving the schedules as they are")
      ->check(at_least(1));
  sub.add_flag("--profile", c.profile, "Trace five steps into the run's profile.json, for Perfetto");
  sub.add_option("--profile-step", c.profile_step, "Trace from this step on; by default after three to warm up")
      ->check(at_least(1));
  sub.add_option("--inject", c.injections, "Plant a fault; FAULT@STEP+ makes it last")
      ->type_name("FAULT@STEP")
      ->allow_extra_args(false);
}

void eval_flags(CLI::App& sub, commands::EvalCommand& c) {
  add_model(sub, c.model);
  sub.add_option("--data", c.data, "Evaluate this file: all of it, unless --split is given");
  training_data_flags(sub, c.model.overrides);
  sub.add_option("--split", c.split, "The part of the data; by default val")->check(CLI::IsMember({"val", "test"}));
  sub.add_flag("--json", c.json, "Print one line, as in metrics.jsonl");
  add_baseline(sub, c, "Exit 1 if the loss or another main metric is worse than in this file");
}

void generate_flags(CLI::App& sub, commands::GenerateCommand& c) {
  add_model(sub, c.model);
  sub.add_option("--count", c.count, "How many samples; the examples show the defaults")->check(at_least(1));
  sub.add_option("--max-tokens", c.max_tokens, "New tokens per sample")->check(at_least(1));
  sub.add_option("--temperature", c.temperature, "0 is greedy; by default 1, or an imported model's own")
      ->check(not_negative());
  sub.add_option("--top-k", c.top_k, "Draw from the k likeliest tokens; 0 for all")->check(at_least(0));
  sub.add_option("--top-p", c.top_p, "Draw from the likeliest tokens that hold this much")
      ->check(number_where([](double x) { return x > 0 && x <= 1; }, "above 0, up to 1"));
  sub.add_option("--seed", c.seed, "Of the draws")
      ->check(CLI::NonNegativeNumber.description(""))
      ->capture_default_str();
  sub.add_flag("--no-cache", c.no_cache, "Run the whole sequence again for each token");
}

void predict_flags(CLI::App& sub, properties::PredictCommand& c) {
  add_model(sub, c.model);
  add_table(sub, c.table, c.model.overrides);
  sub.add_option("--scan", c.scan, "A line for each value of a variable, as in La2-xSrxCuO4")
      ->type_name("x=FROM:TO:STEP");
  add_direction(sub, c.direction);
}

void suggest_flags(CLI::App& sub, properties::SuggestCommand& c) {
  add_model(sub, c.model);
  add_table(sub, c.table, c.model.overrides);
  const auto [up, down] = add_direction(sub, c.direction);
  up->description("Look for a high value of this target");
  down->description("Look for a low one");
  sub.add_option("--count", c.count, "How many experiments")
      ->check(CLI::Range(1, 1000).description(""))
      ->capture_default_str();
}

void cv_flags(CLI::App& sub, properties::CrossValidateCommand& c) {
  sub.add_option("CONFIG", c.config, "A YAML config")->required();
  add_overrides(sub, c.overrides);
  sub.add_option("--out", c.out, "Keep each fold's run in this folder, and go on with those that it has");
  sub.add_option("--predictions", c.predictions, "Write each row's fold, value and prediction into this CSV file");
  sub.add_flag("--json", c.json, "Print a JSON object per fold and target");
  training_data_flags(sub, c.overrides);
}

void import_flags(CLI::App& sub, commands::ImportCommand& c) {
  sub.add_option("MODEL", c.folder, "A name on the hub, or a folder with config.json and safetensors")->required();
  sub.add_option("--out", c.out, "The run to write; by default the folder's name under runs/");
  sub.add_option("--attention", c.attention, "nsa starts the three branches from the dense weights")
      ->check(CLI::IsMember({"full", "nsa"}))
      ->capture_default_str();
  sub.add_option("--data", c.data, "With nsa, a long text on which to measure what the chosen blocks hold")
      ->check(CLI::ExistingPath);
  sub.add_option("--tokenizer", c.tokenizer,
                 "Another tokenizer.json; for more tokens, the table grows. For Kronos, its tokenizer's folder");
  add_overrides(sub, c.overrides);
  sub.add_flag("--overwrite", c.overwrite, "Replace the run that is in the folder");
}

void init_flags(CLI::App& sub, commands::InitCommand& c) {
  sub.add_option("TASK", c.task, "The task to configure")->required();
  sub.add_option("--out", c.out, "The file to write, by default TASK.yaml; - for standard output");
  sub.add_flag("--overwrite", c.overwrite, "Replace the file if it exists");
}

void report_flags(CLI::App& sub, report::ReportCommand& c) {
  sub.add_option("RUNS", c.runs, "Folders that keel train or keel cv --out wrote")->required();
  sub.add_option("--out", c.out, "The page to write; - for standard output")
      ->check(not_empty())
      ->default_str("report.html");
  sub.add_option("--split", c.split, "The rows whose predictions are shown")
      ->check(CLI::IsMember({"val", "test"}))
      ->capture_default_str();
}

void replay_flags(CLI::App& sub, diagnostics::ReplayCommand& c) {
  sub.add_option("BUNDLE", c.bundle, "A run's crashes/step-N folder")->required();
  sub.add_flag("--bisect", c.bisect,
               "Find which of precision, backend, graphs and the task's features the failure needs");
  add_overrides(sub, c.overrides);
  sub.add_option("--attempt", c.attempt)->group(kHidden);
}

void repro_flags(CLI::App& sub, diagnostics::ReproCommand& c) {
  sub.add_option("NAME", c.name, "The crash to show; without one, they are listed");
  sub.add_option("--stage", c.stage)->group(kHidden);
}

void doctor_flags(CLI::App& sub, diagnostics::DoctorCommand& c) {
  CLI::Option* configs = sub.add_option("CONFIGS", c.configs, "Also train a few steps of these, alone and together");
  sub.add_option("--explain", c.explain, "Explain the CUDA or PyTorch error in this file; - for standard input")
      ->excludes(configs);
  sub.add_option("--time-limit", c.time_limit, "Seconds for each check")
      ->check(number_where([](double x) { return x > 0; }, "above 0"))
      ->capture_default_str();
  sub.add_option("--check", c.check)->group(kHidden);
}

void bench_flags(CLI::App& sub, bench::BenchCommand& c) {
  sub.add_option("SUITE", c.suite, join(bench::suite_names(), ", "))->required();
  sub.add_flag("--json", c.json, "Print a JSON object per case");
  sub.add_option("--only", c.only, "Only the cases whose label holds this text, such as paper-16k or 'lm/nsa 2048'");
  sub.add_option("--profile", c.profile, "Write a trace of each case, for Perfetto, into this folder");
  add_overrides(sub, c.overrides);
}

}  // namespace keel::cli
