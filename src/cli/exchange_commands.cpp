#include "cli/commands.hpp"

namespace keel::cli {
namespace {

void tokenize_options(CLI::App& sub, tools::TokenizeCommand& c) {
  sub.add_option("FILES", c.inputs, "Text or JSON Lines (plain, gzip or zstd), or folders of them")->required();
  sub.add_option("--out", c.out, "The shard to write")->required();
  sub.add_option("--tokenizer", c.tokenizer, "bytes, or a tokenizer.json")->capture_default_str();
  sub.add_option("--text-field", c.text_field, "The field of JSON Lines that holds the text")->capture_default_str();
  sub.add_flag("--overwrite", c.overwrite, "Replace the shard if it exists");
}

}  // namespace

void add_exchange_commands(CommandLine& line) {
  line.add("tokenize", "Turn text into a token shard",
           "keel tokenize corpus.jsonl.zst --tokenizer gpt2/tokenizer.json --out corpus.bin", tokenize_options, false);
}

}  // namespace keel::cli
