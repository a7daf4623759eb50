#include <unistd.h>

#include <iostream>

#include "commands/job.hpp"
#include "core/log.hpp"
#include "core/random.hpp"
#include "core/terminal.hpp"
#include "data/chat/conversation.hpp"
#include "data/chat/json_lines.hpp"
#include "data/chat/shapes.hpp"
#include "data/text/utf8_stream.hpp"
#include "models/transformer/generation.hpp"
#include "models/transformer/hf_generation.hpp"
#include "tasks/language_model/commands.hpp"
#include "tasks/language_model/completion.hpp"
#include "tasks/language_model/source.hpp"
#include "tasks/language_model/spec.hpp"
#include "tasks/language_model/t5_answers.hpp"

namespace keel::tasks::lm {
namespace {

constexpr int64_t kUsualNewTokens = 200;
constexpr int64_t kUsualAnswerTokens = 2048;
constexpr int64_t kWarmUpTokens = 16;

std::string read_prompt_file(const fs::path& file) {
  if (file != "-") return text::read_whole_text(file, kPromptLimit);
  const std::string name = "standard input";
  return TextDecoder(name, std::nullopt).decode(text::read_whole(std::cin, name, kPromptLimit), true);
}

/// As std::getline() from standard input, within the limit for a prompt.
bool read_turn(std::string& line) {
  line.clear();
  for (char byte = 0; std::cin.get(byte); line += byte) {
    if (byte == '\n') return true;
    if (line.size() == kPromptLimit.mib << 20)
      throw InputError("a line of standard input is larger than ", kPromptLimit.mib, " MiB, the limit for a prompt");
  }
  return !line.empty();
}

void require_utf8(const std::string& text, const std::string& place) {
  const size_t valid = valid_utf8_prefix(text);
  require(valid == text.size(), place, ": expected UTF-8, but byte ", valid + 1, " is not");
}

Json turn(const char* role, const std::string& content, const std::string& place) {
  require_utf8(content, place);
  return chat::message(role, content);
}

/// The flags, and where there is none, what the model's source asks for.
ops::SamplingOptions sampling_of(const commands::GenerateCommand& command, const TextOptions& own) {
  const std::optional<Source> source = Source::of_run(command.model.run);
  const ops::SamplingOptions usual =
      source ? models::default_sampling(source->generation, command.top_k || command.top_p) : ops::SamplingOptions();
  if (usual.temperature == 0 && !command.temperature && command.count > 1)
    log::info("this model decodes greedily by default, so its samples are all the same; --temperature draws others");
  return {command.temperature.value_or(usual.temperature), command.top_k.value_or(usual.top_k),
          command.top_p.value_or(usual.top_p), own.repetition_penalty.value_or(usual.repetition_penalty)};
}

/// CUDA and cuBLAS load each kernel when it is first used. So a few tokens go through the model, on weights of zero.
void load_kernels(const commands::Job& job, const ops::SamplingOptions& sampling, bool use_cache) {
  const auto* task = dynamic_cast<const LmTask*>(job.task.get());
  if (task == nullptr || !job.runtime.device().is_cuda()) return;
  for (const nn::Parameter& parameter : job.task->parameters().all()) parameter.value.detach().zero_();
  const int64_t length = std::min(kWarmUpTokens, task->config().model.max_length);
  models::Generator generator(task->model(), job.runtime, sampling, length, use_cache);
  generator.start(std::vector<int32_t>(length - 1), 0);
  generator.next();
}

uint64_t seed_of(const commands::GenerateCommand& command, int64_t sample) {
  return Random({command.seed, static_cast<uint64_t>(sample)}).next();
}

void add_samples(std::vector<Prompt>& prompts, Prompt prompt, const commands::GenerateCommand& command) {
  for (int64_t sample = 0; sample < command.count.value_or(1); ++sample) {
    prompt.seed = seed_of(command, sample);
    prompts.push_back(prompt);
  }
}

using OnDone = std::function<void(size_t index, const Completion&)>;

/// Prints each row of the file with its completion.
void complete_rows(const fs::path& file, const commands::GenerateCommand& command,
                   const std::function<Prompt(const Json& row, const std::string& place)>& prompt_of,
                   const std::function<void(const std::vector<Prompt>&, const OnDone&)>& complete_all) {
  std::vector<Json> rows;
  std::vector<Prompt> prompts;
  chat::JsonLines lines(file);
  while (std::optional<Json> row = lines.next()) {
    add_samples(prompts, prompt_of(*row, lines.place()), command);
    rows.push_back(*std::move(row));
  }
  require(!rows.empty(), file.string(), R"( has no prompts; expected lines such as {"prompt": "The fox"})");
  complete_all(prompts, [&](size_t index, const Completion& completion) {
    Json& row = rows[index / command.count.value_or(1)];
    row.update({{"completion", completion.text}, {"finish_reason", completion.stopped ? "stop" : "length"}});
    std::cout << json_text(row, -1) << "\n" << std::flush;
  });
}

void answer_with_t5(const commands::GenerateCommand& command, const TextOptions& own, const std::string& text,
                    const RuntimeOptions& options) {
  require(own.prompt || own.prompt_file || own.prompts,
          "T5 answers one prompt at a time; give it with --prompt, --prompt-file or --prompts");
  require(!own.system, "T5 has no system prompt; write it into the prompt");
  const commands::TrainedModel model(command.model, options);
  const Answerer answerer{model.task_as<T5Task>(language_model_spec()), model.job.runtime, sampling_of(command, own),
                          !command.no_cache, own.stop_texts};
  const int64_t limit = answerer.task.config().model.max_length;
  const int64_t new_tokens = command.max_tokens.value_or(std::min(kUsualNewTokens, limit));
  require(new_tokens <= limit, "--max-tokens is past the model's limit of ", limit, " (model.max_length)");
  const auto prompt_of = [&](const std::string& prompt, const std::string& place) {
    return Prompt{answerer.task.ids(prompt, place), new_tokens};
  };
  const auto answer_all = [&](const std::vector<Prompt>& prompts, const OnDone& on_done) {
    answerer.answer_all(prompts, own.batch_size, on_done);
  };
  if (own.prompts) {
    const auto of_row = [&](const Json& row, const std::string& place) {
      return prompt_of(chat::field(row, "prompt", "", place), place + ": the prompt");
    };
    return complete_rows(*own.prompts, command, of_row, answer_all);
  }
  std::vector<Prompt> prompts;
  add_samples(prompts, prompt_of(text, "the prompt"), command);
  const TerminalEscaper escaper(std::cout);
  answer_all(prompts, [&](size_t, const Completion& answer) {
    std::cout << answer.text << "\n" << std::flush;
    if (!answer.stopped) log::warning("the answer is cut off after ", new_tokens, " tokens; raise --max-tokens");
  });
}

/// One call of `keel generate` for a causal model.
class TextGeneration {
 public:
  TextGeneration(const commands::GenerateCommand& command, const TextOptions& own, const RuntimeOptions& options)
      : command_(command),
        own_(own),
        sampling_(sampling_of(command, own)),
        model_(command.model, options, commands::Job::Weights::unset,
               [&](const commands::Job& job) { load_kernels(job, sampling_, !command.no_cache); }),
        task_(model_.task_as<LmTask>(language_model_spec())),
        completer_{task_,     model_.job.runtime, task_.stop_tokens(model_.run.path()),
                   sampling_, !command.no_cache,  own.stop_texts} {}

  /// Prints the prompt and its continuation, or with --chat only the answer.
  void print_samples(const std::string& text, const std::string& place) {
    Prompt prompt = prompt_of(text, place);
    for (int64_t sample = 0; sample < command_.count.value_or(1); ++sample) {
      prompt.seed = seed_of(command_, sample);
      text::Utf8Stream characters;
      std::cout << (sample > 0 ? "\n" : "");
      if (!own_.chat) std::cout << characters.push(text) << characters.finish() << std::flush;
      print(prompt);
    }
  }

  /// Each line of standard input is a turn of the user's.
  void converse() {
    const bool is_typed = isatty(STDIN_FILENO) != 0;
    Json conversation = opening();
    chat_template();
    if (is_typed) log::info("each line is a turn of yours; Ctrl-D ends the conversation");
    int64_t turns = 0;
    std::string line;
    for (int64_t number = 1; std::cerr << (is_typed ? "> " : ""), read_turn(line); ++number) {
      if (number == 1 && line.starts_with("\xef\xbb\xbf")) line.erase(0, 3);
      if (line.ends_with('\r')) line.pop_back();
      if (line.empty()) continue;
      const std::string place = concat("line ", number, " of standard input");
      conversation["messages"].push_back(turn("user", line, place));
      Prompt prompt = answer_prompt(conversation, place);
      prompt.seed = seed_of(command_, turns++);
      conversation["messages"].push_back(chat::message("assistant", print(prompt)));
    }
    if (is_typed) std::cerr << "\n";
  }

  void complete_file(const fs::path& file) {
    complete_rows(file, command_, std::bind_front(&TextGeneration::prompt_of_row, this),
                  [&](const std::vector<Prompt>& prompts, const OnDone& on_done) {
                    completer_.complete_all(prompts, own_.batch_size, on_done);
                  });
  }

 private:
  chat::ChatTemplate& chat_template() {
    if (!template_) template_.emplace(task_.chat_options(), task_.tokenizer(), model_.run.path().string());
    return *template_;
  }

  [[nodiscard]] Json opening() const {
    return {{"messages", own_.system ? Json::array({turn("system", *own_.system, "--system")}) : Json::array()}};
  }

  [[nodiscard]] Prompt within_limit(Prompt prompt, const std::string& place) const {
    const int64_t limit = task_.config().model.max_length;
    const int64_t room = limit - std::ssize(prompt.ids);
    prompt.new_tokens =
        command_.max_tokens.value_or(std::clamp<int64_t>(room, 1, own_.chat ? kUsualAnswerTokens : kUsualNewTokens));
    require(prompt.new_tokens <= room, place, ": the prompt has ", prompt.ids.size(), " tokens, and with ",
            prompt.new_tokens, " more that is past the model's limit of ", limit,
            " (model.max_length). Shorten the prompt or lower --max-tokens");
    return prompt;
  }

  Prompt answer_prompt(const Json& conversation, const std::string& place) {
    std::vector<int32_t> ids = chat_template().prompt(conversation, place);
    const std::optional<int32_t> end = chat_template().end_token(conversation, place);
    if (end && std::ranges::count(completer_.stop_tokens, *end) == 0) completer_.stop_tokens.push_back(*end);
    return within_limit({.ids = std::move(ids), .starts_text = true}, place);
  }

  Prompt prompt_of(const std::string& text, const std::string& place) {
    if (!own_.chat)
      return within_limit({.ids = prompt_ids(task_.tokenizer(), text, place), .starts_text = text.empty()}, place);
    Json conversation = opening();
    conversation["messages"].push_back(turn("user", text, place));
    return answer_prompt(conversation, place);
  }

  Prompt prompt_of_row(const Json& row, const std::string& place) {
    if (!row.contains("messages") || (row.contains("prompt") && !own_.chat))
      return prompt_of(chat::field(row, "prompt", "", place), place);
    require(own_.chat, place, R"(: this row has "messages" and no "prompt"; add --chat)");
    require(!own_.system, place, ": this row has its own messages, so leave out --system");
    const Json conversation = chat::read_conversation(chat::as_messages(row, place), place);
    require(conversation["messages"].back()["role"] != "assistant", place,
            ": the last message is the assistant's, so there is nothing to answer; remove it");
    return answer_prompt(conversation, place);
  }

  std::string print(const Prompt& prompt) {
    const Completion completion = completer_.stream(prompt, std::cout);
    std::cout << "\n" << std::flush;
    if (own_.chat && !completion.stopped)
      log::warning("the answer is cut off after ", prompt.new_tokens, " tokens, by --max-tokens or model.max_length");
    return completion.text;
  }

  const commands::GenerateCommand& command_;
  const TextOptions& own_;
  ops::SamplingOptions sampling_;
  commands::TrainedModel model_;
  const LmTask& task_;
  Completer completer_;
  std::optional<chat::ChatTemplate> template_;
};

}  // namespace

void generate_text(const commands::GenerateCommand& command, const TextOptions& own, const RuntimeOptions& options) {
  const bool converses = own.chat && !own.prompt && !own.prompt_file && !own.prompts;
  require(!converses || command.count.value_or(1) == 1, "a conversation has one answer a turn; leave out --count");
  if (own.prompts) text::require_within(*own.prompts, kPromptRowsLimit);
  if (own.prompt) require_utf8(*own.prompt, "--prompt");
  const std::string text = own.prompt_file ? read_prompt_file(*own.prompt_file) : own.prompt.value_or("");
  if (is_t5(commands::stored_config(run::RunFolder(command.model.run).path(), {})))
    return answer_with_t5(command, own, text, options);
  TextGeneration generation(command, own, options);
  if (own.prompts) return generation.complete_file(*own.prompts);
  if (converses) return generation.converse();
  generation.print_samples(text, own.prompt_file ? "--prompt-file " + *own.prompt_file : "--prompt");
}

}  // namespace keel::tasks::lm
