#include "tasks/language_model/completion.hpp"

#include <numeric>
#include <ostream>

#include "data/text/utf8_stream.hpp"

namespace keel::tasks::lm {
namespace {

/// A prefill holds up all rows, so it waits until one in so many is free.
constexpr int64_t kRowsPerFreeRow = 8;

int64_t final_length(const Prompt& prompt) { return std::ssize(prompt.ids) + prompt.new_tokens; }

/// The text of one row, as it grows.
struct Writer {
  /// Returns the new text.
  std::string add(int32_t token, const Completer& completer) {
    const text::Tokenizer& tokenizer = completer.task.tokenizer();
    completion.stopped = std::ranges::count(completer.stop_tokens, token) > 0;
    const std::span ids(&token, completion.stopped ? 0 : 1);
    std::string piece =
        characters.push(drawn++ == 0 && prompt->starts_text ? tokenizer.decode_text(ids) : tokenizer.decode(ids));
    if (is_done()) piece += characters.finish();
    const std::string& all = completion.text += piece;
    for (const std::string& stop : completer.stop_texts)
      completion.stopped |=
          all.find(stop, all.size() - std::min(all.size(), piece.size() + stop.size())) != std::string::npos;
    return piece;
  }
  [[nodiscard]] bool is_done() const { return prompt == nullptr || completion.stopped || drawn == prompt->new_tokens; }

  const Prompt* prompt = nullptr;
  int64_t drawn = 0;
  text::Utf8Stream characters;
  Completion completion;
};

/// Gives each row of `generator` the next of the `prompts` when it is free.
void run_all(const Completer& completer, models::Generator& generator, std::span<const Prompt* const> prompts,
             const std::function<void(Writer&)>& on_done) {
  std::vector<Writer> writers(generator.rows());
  for (int64_t running = 0; running > 0 || !prompts.empty();) {
    if (!prompts.empty() && (generator.rows() - running) * kRowsPerFreeRow >= generator.rows()) {
      std::vector<models::Generator::Sequence> sequences;
      for (int64_t row = 0; row < generator.rows() && !prompts.empty(); ++row) {
        if (!writers[row].is_done()) continue;
        writers[row] = {prompts.front()};
        sequences.push_back({row, prompts.front()->ids, prompts.front()->seed});
        prompts = prompts.subspan(1);
      }
      generator.start(sequences);
      running += std::ssize(sequences);
    }
    const std::vector<int32_t> tokens = generator.next_batch();
    for (int64_t row = 0; row < generator.rows(); ++row) {
      if (tokens[row] < 0) continue;
      writers[row].add(tokens[row], completer);
      if (!writers[row].is_done()) continue;
      generator.stop(row);
      --running;
      on_done(writers[row]);
    }
  }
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

Completion Completer::stream(const Prompt& prompt, std::ostream& out) {
  if (!streaming || streaming->capacity() < final_length(prompt)) {
    // A conversation that has outgrown its cache will go on growing.
    const int64_t capacity = std::min((streaming ? 2 : 1) * final_length(prompt), task.config().model.max_length);
    streaming.reset();
    streaming = std::make_unique<models::Generator>(task.model(), runtime, sampling, capacity, use_cache);
  }
  streaming->start(prompt.ids, prompt.seed);
  Writer writer{&prompt};
  while (!writer.is_done()) out << writer.add(streaming->next(), *this) << std::flush;
  return writer.completion;
}

void Completer::complete_all(const std::vector<Prompt>& prompts, std::optional<int64_t> batch_size,
                             const std::function<void(size_t index, const Completion&)>& on_done) const {
  std::vector<const Prompt*> order(prompts.size());
  std::iota(order.begin(), order.end(), prompts.data());
  std::ranges::stable_sort(order, {}, [](const Prompt* prompt) { return final_length(*prompt); });
  std::vector<std::optional<Completion>> completions(prompts.size());
  size_t reported = 0;
  // Every row has room for the longest text. If memory then holds too few, much shorter texts get rows of their own.
  for (std::span rest(order); !rest.empty();) {
    const int64_t capacity = final_length(*rest.back());
    const int64_t wanted = std::min(batch_size.value_or(usual_batch_size(runtime.device())), std::ssize(rest));
    const int64_t rows = models::SequenceCache::rows_that_fit(task.model(), runtime.pass(false), capacity, wanted);
    const auto is_short = [&](const Prompt* prompt) { return rows < wanted && 2 * final_length(*prompt) <= capacity; };
    const std::span some(std::ranges::partition_point(rest, is_short), rest.end());
    rest = rest.first(rest.size() - some.size());
    models::Generator generator(task.model(), runtime, sampling, capacity, use_cache, std::min(rows, std::ssize(some)));
    run_all(*this, generator, some, [&](Writer& writer) {
      completions[writer.prompt - prompts.data()] = std::move(writer.completion);
      for (; reported < prompts.size() && completions[reported]; ++reported) on_done(reported, *completions[reported]);
    });
  }
}

}  // namespace keel::tasks::lm
