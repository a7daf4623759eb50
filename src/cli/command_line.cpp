#include "keel/cli/command_line.hpp"

#include <CLI/CLI.hpp>

#include <functional>
#include <memory>

#include "keel/core/error.hpp"
#include "keel/tools/commands.hpp"

namespace keel::cli {
namespace {

constexpr const char* kHidden = "";  // The group of options that only keel's own child processes get.

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", tools::version_text);
    app_.require_subcommand(0, 1);
    app_.footer("Start with:\n  keel train configs/quickstart.yaml");
  }

  /// Adds a command. `fill` declares its options.
  template <typename Command>
  void add(const char* name, const char* summary, const char* example, void (*fill)(CLI::App&, Command&),
           bool computes = true) {
    CLI::App& sub = *app_.add_subcommand(name, summary)->footer(concat("Example:\n  ", example));
    const auto command = std::make_shared<Command>();
    fill(sub, *command);
    if (computes) add_runtime_options(sub);
    sub.callback([this, command] { chosen_ = [this, command] { return tools::run(*command, options_); }; });
  }

  int run(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
      if (error.get_exit_code() == 0) return app_.exit(error);
      const std::vector<CLI::App*> used = app_.get_subcommands();
      throw InputError(error.what(), "; see keel ", used.empty() ? "" : used[0]->get_name() + " ", "--help");
    }
    require(chosen_ != nullptr, "name a command\n", app_.help());
    return chosen_();
  }

 private:
  void add_runtime_options(CLI::App& sub) {
    sub.add_option("--device", options_.device, "auto, cpu, cuda or cuda:N")->capture_default_str();
    const char* group = "Debugging";
    sub.add_option("--backend", options_.backend, "keel's kernels, or their ATen reference")
        ->check(CLI::IsMember({"auto", "cuda", "reference"}))
        ->group(group);
    sub.add_option("--memory-limit", options_.memory_limit, "Cap tensor memory, as in 8GiB")->group(group);
    for (const engine::Switch& option : engine::switches())
      sub.add_flag(option.flag, options_.*option.value, option.help)->group(group);
  }

  CLI::App app_{"keel trains a VAE for chemical formulas, and language models with Native Sparse Attention.", "keel"};
  engine::RuntimeOptions options_;
  std::function<int()> chosen_;
};

CLI::Validator at_least(int64_t least) { return CLI::Range(least, int64_t{INT32_MAX}).description(""); }

/// CLI::Range lets NaN through.
CLI::Validator number_where(bool (*holds)(double), const std::string& expected) {
  const auto check = [=](const std::string& text) {
    double value = 0;
    return CLI::detail::lexical_cast(text, value) && std::isfinite(value) && holds(value)
               ? ""
               : concat("expected ", expected, ", found ", text);
  };
  return {check, ""};
}

void add_overrides(CLI::App& sub, tools::Words& overrides) {
  sub.add_option("--set", overrides, "Override a config key; may be repeated")
      ->type_name("KEY=VALUE")
      ->allow_extra_args(false);
}

void add_model(CLI::App& sub, tools::ModelChoice& model) {
  sub.add_option("RUN", model.run, "A folder that keel train wrote")->required();
  sub.add_option("--checkpoint", model.checkpoint, "last, best or a step")->capture_default_str();
  add_overrides(sub, model.overrides);
}

void train_options(CLI::App& sub, tools::TrainCommand& c) {
  sub.add_option("CONFIG", c.config, "A YAML config")->required();
  sub.add_option("--out", c.out, "The run's folder; by default a new one under runs/");
  add_overrides(sub, c.overrides);
  CLI::Option* resume = sub.add_flag("--resume", c.resume, "Go on from the run's last checkpoint");
  sub.add_flag("--overwrite", c.overwrite, "Replace the run that is in the folder")->excludes(resume);
  sub.add_option("--stop-after", c.stop_after, "Checkpoint and stop after this step, leaving the schedules as they are")
      ->check(at_least(1));
  sub.add_option("--inject", c.injections, "Plant a fault; FAULT@STEP+ makes it last")
      ->type_name("FAULT@STEP")
      ->allow_extra_args(false);
}

void eval_options(CLI::App& sub, tools::EvalCommand& c) {
  add_model(sub, c.model);
  sub.add_option("--data", c.data, "Evaluate this file: all of it, unless --split is given");
  sub.add_option("--split", c.split, "The part of the data; by default val")->check(CLI::IsMember({"val", "test"}));
  sub.add_flag("--json", c.json, "Print one line, as in metrics.jsonl");
}

void generate_options(CLI::App& sub, tools::GenerateCommand& c) {
  add_model(sub, c.model);
  sub.add_option("--prompt", c.prompt, "The text to continue");
  sub.add_option("--count", c.count, "How many samples")->check(at_least(1))->capture_default_str();
  sub.add_option("--max-tokens", c.max_tokens, "New tokens per sample; by default 200")->check(at_least(1));
  sub.add_option("--temperature", c.temperature, "0 is greedy")
      ->check(number_where([](double x) { return x >= 0; }, "0 or more"))
      ->capture_default_str();
  sub.add_option("--top-k", c.top_k, "Draw from the k likeliest tokens; 0 for all")->check(at_least(0));
  sub.add_option("--top-p", c.top_p, "Draw from the likeliest tokens that hold this much")
      ->check(number_where([](double x) { return x > 0 && x <= 1; }, "above 0, up to 1"));
  sub.add_option("--seed", c.seed, "Of the draws")
      ->check(CLI::NonNegativeNumber.description(""))
      ->capture_default_str();
  sub.add_flag("--no-cache", c.no_cache, "Run the whole sequence again for each token");
}

void tokenize_options(CLI::App& sub, tools::TokenizeCommand& c) {
  sub.add_option("FILES", c.inputs, "Text or JSON Lines (plain, gzip or zstd), or folders of them")->required();
  sub.add_option("--out", c.out, "The shard to write")->required();
  sub.add_option("--tokenizer", c.tokenizer, "bytes, or a tokenizer.json")->capture_default_str();
  sub.add_option("--text-field", c.text_field, "The field of JSON Lines that holds the text")->capture_default_str();
  sub.add_flag("--overwrite", c.overwrite, "Replace the shard if it exists");
}

void replay_options(CLI::App& sub, tools::ReplayCommand& c) {
  sub.add_option("BUNDLE", c.bundle, "A run's crashes/step-N folder")->required();
  sub.add_flag("--bisect", c.bisect,
               "Find which of precision, backend, graphs and scheduled sampling the failure needs");
  add_overrides(sub, c.overrides);
  sub.add_option("--attempt", c.attempt)->group(kHidden);
}

void repro_options(CLI::App& sub, tools::ReproCommand& c) {
  sub.add_option("NAME", c.name, "The crash to show; without one, they are listed");
  sub.add_option("--stage", c.stage)->group(kHidden);
}

void doctor_options(CLI::App& sub, tools::DoctorCommand& c) {
  CLI::Option* configs = sub.add_option("CONFIGS", c.configs, "Also train a few steps of these, alone and together");
  sub.add_option("--explain", c.explain, "Explain the CUDA or PyTorch error in this file; - for standard input")
      ->excludes(configs);
  sub.add_option("--time-limit", c.time_limit, "Seconds for each check")
      ->check(number_where([](double x) { return x > 0; }, "above 0"))
      ->capture_default_str();
  sub.add_option("--check", c.check)->group(kHidden);
}

void bench_options(CLI::App& sub, tools::BenchCommand& c) {
  sub.add_option("SUITE", c.suite, "window, nsa, vae, lm, decode or guards")->required();
  sub.add_flag("--json", c.json, "Print a JSON object per case");
  sub.add_option("--only", c.only, "Only the cases whose label holds this text, such as paper-16k or 'lm/nsa 2048'");
  sub.add_option("--profile", c.profile, "Write a trace of each case, for Perfetto, into this folder");
}

}  // namespace

int run(int argc, char** argv) {
  CommandLine line;
  line.add("train", "Train a model", "keel train configs/quickstart.yaml --out runs/first --set train.lr=1e-3",
           train_options);
  line.add("eval", "Measure a run's model", "keel eval runs/first --split test --json", eval_options);
  line.add("generate", "Continue a text with a language model",
           "keel generate runs/lm-tiny --prompt 'The fox' --temperature 0.7", generate_options);
  line.add("tokenize", "Turn text into a token shard",
           "keel tokenize corpus.jsonl.zst --tokenizer gpt2/tokenizer.json --out corpus.bin", tokenize_options, false);
  line.add("replay", "Reproduce a failure from its crash bundle", "keel replay runs/first/crashes/step-12 --bisect",
           replay_options);
  line.add("repro", "Show a well-known crash, raw and as keel names it", "keel repro zero-gates", repro_options);
  line.add("doctor", "Check this machine, or explain an error", "keel doctor configs/lm-tiny.yaml", doctor_options);
  line.add("bench", "Time kernels and steps", "keel bench window --json", bench_options);
  return line.run(argc, argv);
}

}  // namespace keel::cli
