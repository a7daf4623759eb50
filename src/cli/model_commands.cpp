#include "cli/commands.hpp"

namespace keel::cli {
namespace {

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

}  // namespace

void add_model_commands(CommandLine& line) {
  line.add("eval", "Measure a run's model", "keel eval runs/first --split test --json", eval_options);
  line.add("generate", "Continue a text with a language model",
           "keel generate runs/lm-tiny --prompt 'The fox' --temperature 0.7", generate_options);
}

}  // namespace keel::cli
