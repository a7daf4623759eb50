#include "cli/command_line.hpp"
#include "cli/options.hpp"
#include "tasks/language_model/commands.hpp"
#include "tasks/language_model/spec.hpp"

namespace keel::tasks::lm {
namespace {

/// Unlike CLI11's own optional, this tells an empty text from none.
CLI::Option* add_text(CLI::App& sub, const char* flag, std::optional<std::string>& value, const char* help) {
  return sub.add_option_function<std::string>(flag, [&value](const std::string& text) { value = text; }, help);
}

void text_flags(CLI::App& sub, TextOptions& c) {
  CLI::Option* prompt = add_text(sub, "--prompt", c.prompt, "The text to continue, or with --chat to answer");
  CLI::Option* file = add_text(sub, "--prompt-file", c.prompt_file, "Read the prompt from a file; - for standard input")
                          ->type_name("FILE")
                          ->excludes(prompt);
  CLI::Option* prompts = add_text(sub, "--prompts", c.prompts, "Complete each line's \"prompt\", and print JSON Lines")
                             ->type_name("FILE.jsonl")
                             ->excludes(prompt, file);
  sub.add_option("--batch-size", c.batch_size, "The most --prompts to run at once; by default, what suits the device")
      ->check(cli::at_least(1))
      ->needs(prompts);
  sub.add_option("--repetition-penalty", c.repetition_penalty,
                 "Above 1, tokens that the text already has are less likely")
      ->check(cli::number_where([](double x) { return x > 0; }, "above 0"));
  sub.add_option("--stop", c.stop_texts, "End once the new text holds this; may be repeated")
      ->type_name("TEXT")
      ->allow_extra_args(false)
      ->check([](const std::string& text) { return std::string(text.empty() ? "expected some text" : ""); });
  CLI::Option* chat =
      sub.add_flag("--chat", c.chat, "Answer the prompt as a user's turn; without one, hold a conversation");
  add_text(sub, "--system", c.system, "The conversation's system prompt")->needs(chat);
}

void long_context_flags(CLI::App& sub, LongContextOptions& c) {
  const auto add_lengths = [&](const char* flag, std::vector<int64_t>& lengths, const char* help) {
    return sub.add_option(flag, lengths, help)
        ->type_name("LENGTH,...")
        ->delimiter(',')
        ->allow_extra_args(false)
        ->check(cli::at_least(1));
  };
  CLI::Option* passkey = add_lengths("--passkey", c.passkey, "Hide a number in texts of these lengths, and ask for it");
  sub.add_option("--trials", c.trials, "How many numbers, for each length")
      ->check(cli::at_least(1))
      ->needs(passkey)
      ->capture_default_str();
  sub.add_flag("--by-position", c.by_position, "Give the loss by position in the document");
  add_lengths("--attention-mass", c.attention_mass, "Give the share of dense attention that NSA's blocks hold");
}

void score_flags(CLI::App& sub, ScoreCommand& c) {
  cli::add_model(sub, c.model);
  sub.add_option("FILE", c.file, R"(JSON Lines with "prompt", "choices" and perhaps "label")")->required();
  sub.add_flag("--json")->description("Print a JSON object per line, as is done anyway");
}

void tune_flags(CLI::App& sub, TuneCommand& c) {
  sub.add_option("MODEL", c.model, "A name on the Hugging Face hub, a folder of such a model, or a run")->required();
  sub.add_option("DATA", c.data, "Conversations or text: a file or a folder")->required();
  sub.add_option("--out", c.train.out, "The run's folder")->required();
  cli::add_overrides(sub, c.train.overrides);
  CLI::Option* resume = sub.add_flag("--resume", c.train.resume, "Go on from the run's last checkpoint");
  sub.add_flag("--overwrite", c.train.overwrite, "Replace the run that is in the folder")->excludes(resume);
}

void preview_flags(CLI::App& sub, PreviewCommand& c) {
  cli::add_model(sub, c.model);
  sub.add_option("--data", c.data, "A file or folder of conversations")->required();
  sub.add_flag("--json", c.json, R"(Print a JSON object per example, with "text" and "learned")");
}

void tokenize_flags(CLI::App& sub, TokenizeCommand& c) {
  sub.add_option("FILES", c.inputs, "Text or JSON Lines (plain, gzip or zstd), or folders of them")->required();
  sub.add_option("--out", c.out, "The shard to write")->required();
  sub.add_option("--tokenizer", c.tokenizer, "bytes, or a tokenizer.json")->capture_default_str();
  sub.add_option("--text-field", c.text_field, "The field of JSON Lines that holds the text")->capture_default_str();
  sub.add_option("--encoding", c.encoding, cli::kEncodingHelp);
  sub.add_option("--bad-characters", c.bad_characters, "What to do at an invalid byte, or a character without a token")
      ->check(CLI::IsMember({"stop", "replace"}))
      ->capture_default_str();
  sub.add_flag("--overwrite", c.overwrite, "Replace the shard if it exists");
}

void export_flags(CLI::App& sub, ExportCommand& c) {
  cli::add_model(sub, c.model);
  sub.add_option("--out", c.out, "The folder to write; by default RUN/huggingface or RUN/gguf");
  sub.add_flag("--adapter", c.adapter, "Write LoRA's adapters for PEFT, not the merged model");
  sub.add_option("--precision", c.precision, "Of the weights that are written; by default that of the imported model")
      ->check(CLI::IsMember({"fp32", "bf16", "fp16"}));
  sub.add_option("--gguf", c.gguf, "Write model.gguf in this type, and a Modelfile, for llama.cpp and Ollama")
      ->check(CLI::IsMember({"f16", "q8_0"}))
      ->excludes("--adapter", "--precision");
  sub.add_flag("--overwrite", c.overwrite, "Replace an earlier export");
}

}  // namespace

void add_commands(cli::CommandLine& line) {
  line.add_generator(language_model_spec(),
                     "keel generate runs/lm-tiny --prompt 'The fox'   # 1 text of up to 200 tokens", text_flags,
                     generate_text);
  line.add_evaluator(language_model_spec(), long_context_flags, evaluate_long_context);
  line.add("score", "Give the log-probabilities of choices after prompts", "keel score runs/smol questions.jsonl",
           score_flags);
  line.add("tune", "Tune a model on your data with LoRA, choosing the settings",
           "keel tune HuggingFaceTB/SmolLM2-135M-Instruct chats.jsonl --out runs/mine", tune_flags);
  line.add("preview", "Show conversations as a model would learn them", "keel preview runs/smol --data chats.jsonl",
           preview_flags, false);
  line.add("export", "Write a language model for transformers, llama.cpp or Ollama",
           "keel export runs/tuned --out my-model", export_flags, false);
  line.add("tokenize", "Turn text into a token shard",
           "keel tokenize corpus.jsonl.zst --tokenizer gpt2/tokenizer.json --out corpus.bin", tokenize_flags, false);
}

}  // namespace keel::tasks::lm
