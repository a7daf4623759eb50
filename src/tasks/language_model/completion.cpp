#include "tasks/language_model/completion.hpp"

#include <numeric>
#include <ostream>

#include "data/text/utf8_stream.hpp"
#include "models/transformer/generation.hpp"

namespace keel::tasks::lm {
namespace {

/// A batch feeds what its prompts have beyond the shortest a token at a time, which is far slower than a prefill.
constexpr int64_t kLengthSpread = 256;
/// Bounds a batch's KV cache.
constexpr int64_t kBatchTokens = 65536;

int64_t final_length(const Prompt& prompt) { return std::ssize(prompt.ids) + prompt.new_tokens; }

/// Generates one batch. `out`, if there is one, gets the text as it comes.
std::vector<Completion> run_batch(const Completer& completer, const std::vector<const Prompt*>& prompts,
                                  std::ostream* out) {
  std::vector<models::Generator::Sequence> sequences;
  int64_t capacity = 0;
  for (const Prompt* prompt : prompts) {
    sequences.push_back({prompt->ids, prompt->seed});
    capacity = std::max(capacity, final_length(*prompt));
  }
  models::Generator generator(completer.task.model(), completer.runtime, completer.sampling, capacity,
                              completer.use_cache, std::ssize(prompts));
  generator.start_batch(sequences);

  const text::Tokenizer& tokenizer = completer.task.tokenizer();
  std::vector<Completion> completions(prompts.size());
  std::vector<text::Utf8Stream> characters(prompts.size());
  for (size_t unfinished = prompts.size(); unfinished > 0;) {
    const int64_t position = generator.length();
    const std::vector<int32_t> tokens = generator.next_batch();
    for (size_t row = 0; row < prompts.size(); ++row) {
      const Prompt& prompt = *prompts[row];
      Completion& completion = completions[row];
      const int64_t drawn = position - std::ssize(prompt.ids);
      if (completion.stopped || drawn < 0 || drawn >= prompt.new_tokens) continue;
      completion.stopped = std::ranges::count(completer.stop_tokens, tokens[row]) > 0;
      const std::span token(&tokens[row], completion.stopped ? 0 : 1);
      std::string piece = characters[row].push(drawn == 0 && prompt.starts_text ? tokenizer.decode_text(token)
                                                                                : tokenizer.decode(token));
      if (completion.stopped || drawn + 1 == prompt.new_tokens) {
        piece += characters[row].finish();
        --unfinished;
      }
      completion.text += piece;
      if (out != nullptr) *out << piece << std::flush;
    }
  }
  return completions;
}

}  // namespace

std::vector<int32_t> prompt_ids(const text::Tokenizer& tokenizer, const std::string& text, const std::string& place) {
  std::vector<int32_t> ids = tokenizer.encode_at(text, place);
  tokenizer.add_missing_prefix(ids);
  if (!ids.empty()) return ids;
  const std::optional<int32_t> end_of_text = tokenizer.end_of_text();
  require(end_of_text.has_value(), place, ": this tokenizer has no end-of-text token to start from; give a prompt");
  return {*end_of_text};
}

Completion Completer::stream(const Prompt& prompt, std::ostream& out) const {
  return run_batch(*this, {&prompt}, &out).front();
}

void Completer::complete_all(const std::vector<Prompt>& prompts, int64_t batch_size,
                             const std::function<void(size_t index, const Completion&)>& on_done) const {
  std::vector<size_t> order(prompts.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t index) { return prompts[index].ids.size(); });
  std::vector<std::optional<Completion>> completions(prompts.size());
  size_t reported = 0;
  for (size_t next = 0; next < order.size();) {
    std::vector<const Prompt*> batch{&prompts[order[next]]};
    while (next + batch.size() < order.size() && std::ssize(batch) < batch_size) {
      const Prompt& longer = prompts[order[next + batch.size()]];
      if (std::ssize(longer.ids) - std::ssize(batch[0]->ids) > kLengthSpread) break;
      if ((std::ssize(batch) + 1) * final_length(longer) > kBatchTokens) break;
      batch.push_back(&longer);
    }
    for (Completion& completion : run_batch(*this, batch, nullptr)) completions[order[next++]] = std::move(completion);
    for (; reported < prompts.size() && completions[reported]; ++reported) on_done(reported, *completions[reported]);
  }
}

}  // namespace keel::tasks::lm
