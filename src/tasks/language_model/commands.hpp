#pragma once

#include "commands/commands.hpp"

namespace keel::tasks::lm {

/// The flags of `keel generate` that only a language model takes.
struct TextOptions {
  std::optional<std::string> prompt;
  std::optional<std::string> prompt_file;  ///< "-" for standard input.
  std::optional<std::string> prompts;      ///< JSON Lines.
  std::optional<int64_t> batch_size;
  std::optional<double> repetition_penalty;
  Strings stop_texts;
  bool chat = false;
  std::optional<std::string> system;
};
void generate_text(const commands::GenerateCommand& command, const TextOptions& own, const RuntimeOptions& options);

/// Likewise of `keel eval`.
struct LongContextOptions {
  std::vector<int64_t> passkey;  ///< Lengths.
  int64_t trials = 20;
  bool by_position = false;
  std::vector<int64_t> attention_mass;  ///< Lengths.
};
void evaluate_long_context(const commands::EvalCommand& command, const LongContextOptions& own,
                           const RuntimeOptions& options);

struct ScoreCommand {
  commands::ModelChoice model;
  fs::path file;
};
int execute(const ScoreCommand& command, const RuntimeOptions& options);

struct TuneCommand {
  std::string model;  ///< A name on the hub, a Hugging Face folder or a run.
  fs::path data;
  commands::TrainCommand train;  ///< Without a config.
};
int execute(const TuneCommand& command, const RuntimeOptions& options);

struct PreviewCommand {
  commands::ModelChoice model;
  fs::path data;
  bool json = false;
};
int execute(const PreviewCommand& command, const RuntimeOptions& options);

struct TokenizeCommand {
  std::vector<fs::path> inputs;
  fs::path out;
  std::string tokenizer = "bytes";
  std::string text_field = "text";
  std::string encoding = "utf-8";
  std::string bad_characters = "stop";
  bool overwrite = false;
};
int execute(const TokenizeCommand& command, const RuntimeOptions& options);

struct ExportCommand {
  commands::ModelChoice model;
  fs::path out;
  bool adapter = false;
  std::string gguf;       ///< f16 or q8_0, or empty for a Hugging Face folder.
  std::string precision;  ///< Chosen by the model if empty.
  bool overwrite = false;
};
int execute(const ExportCommand& command, const RuntimeOptions& options);

}  // namespace keel::tasks::lm
