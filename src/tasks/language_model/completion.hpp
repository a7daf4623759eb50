#pragma once

#include "data/text/whole_file.hpp"
#include "models/transformer/generation.hpp"
#include "tasks/language_model/task.hpp"

namespace keel::tasks::lm {

inline constexpr text::SizeLimit kPromptLimit{32, "a prompt"};
inline constexpr text::SizeLimit kPromptRowsLimit{512, "a file of prompts; split it"};

/// More rows at once would hardly be faster.
inline int64_t usual_batch_size(c10::Device device) { return device.is_cuda() ? 256 : 32; }

/// One text to generate.
struct Prompt {
  std::vector<int32_t> ids;
  int64_t new_tokens = 0;    ///< At most.
  bool starts_text = false;  ///< The first new token begins a text, and does not continue one.
  uint64_t seed = 0;
};

struct Completion {
  std::string text;
  bool stopped = false;  ///< At a stop token or text, and not at the limit of new tokens.
};

/// The ids of a text, with one BOS if the tokenizer adds that. If there are none, the end-of-text token, after which a
/// document starts. `place` is for the InputError if there is neither.
std::vector<int32_t> prompt_ids(const text::Tokenizer& tokenizer, const std::string& text, const std::string& place);

/// Turns prompts into text.
struct Completer {
  /// Writes the new text as its tokens come. What the prompt shares with the last text is not computed again.
  Completion stream(const Prompt& prompt, std::ostream& out);

  /// Each prompt gets what it would get alone, up to rounding. At most `batch_size` run at once, and no more than fit
  /// into memory. `on_done` is called in the order of the prompts.
  void complete_all(const std::vector<Prompt>& prompts, std::optional<int64_t> batch_size,
                    const std::function<void(size_t index, const Completion&)>& on_done) const;

  const LmTask& task;
  const Runtime& runtime;
  std::vector<int64_t> stop_tokens;
  ops::SamplingOptions sampling;
  bool use_cache = true;
  Strings stop_texts;                            ///< The token that completes one is the last.
  std::unique_ptr<models::Generator> streaming;  ///< Of the last stream().
};

}  // namespace keel::tasks::lm
