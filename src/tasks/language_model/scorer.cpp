#include "tasks/language_model/scorer.hpp"

#include <ATen/ATen.h>

#include "tasks/language_model/completion.hpp"

namespace keel::tasks::lm {
namespace {

constexpr int64_t kCachedTokensPerRow = 256;  // Texts that are longer fill a pass with fewer rows.
constexpr int64_t kMuchShorter = 16;

/// A choice in a row of the cache.
struct ChoiceRow {
  std::vector<int32_t> tokens;  ///< The prompt and the ending, but for its last token.
  std::span<const int32_t> ending;
  double* logprob;
};

void score_rows(const models::CausalLm& model, const nn::Pass& pass, models::SequenceCache& cache,
                const std::vector<ChoiceRow>& rows) {
  std::vector<models::SequenceCache::Fill> fills;
  std::vector<int64_t> labels;
  for (const ChoiceRow& row : rows) {
    fills.push_back({std::ssize(fills), row.tokens, std::ssize(row.ending)});
    labels.insert(labels.end(), row.ending.begin(), row.ending.end());
  }
  const at::Tensor losses =
      model.losses(cache.fill(fills), at::tensor(labels).to(model.device()), pass).to(at::kCPU, at::kDouble);
  const double* next = losses.const_data_ptr<double>();
  for (const ChoiceRow& row : rows) {
    for (size_t i = 0; i < row.ending.size(); ++i) *row.logprob -= *next++;
  }
}

}  // namespace

Choices Choices::of(const std::string& prompt, const Strings& texts, const LmTask& task, const std::string& place) {
  const text::Tokenizer& tokenizer = task.tokenizer();
  const auto ids_of = [&](const std::string& whole) {
    std::vector<int32_t> ids = tokenizer.encode_at(whole, place);
    tokenizer.add_missing_prefix(ids);
    return ids;
  };
  const std::vector<int32_t> own = ids_of(prompt);
  Choices choices{own};
  for (const std::string& choice : texts) {
    const std::vector<int32_t>& ids = choices.endings.emplace_back(ids_of(prompt + choice));
    require(std::ranges::mismatch(ids, own).in1 != ids.end(), place, ": choice ", choices.endings.size() - 1,
            " adds no token to the prompt, so it would always be the likeliest; remove it");
    choices.shared.erase(std::ranges::mismatch(choices.shared, ids).in1, choices.shared.end());
  }
  for (std::vector<int32_t>& ids : choices.endings) ids.erase(ids.begin(), ids.begin() + std::ssize(choices.shared));
  if (choices.shared.empty()) choices.shared = prompt_ids(tokenizer, "", place);
  const int64_t limit = task.config().model.max_length;
  for (size_t index = 0; index < texts.size(); ++index) {
    const int64_t length = std::ssize(choices.shared) + std::ssize(choices.endings[index]);
    require(length <= limit, place, ": choice ", index, " has ", length,
            " tokens with its prompt, which is past the model's limit of ", limit, " (model.max_length). Shorten them");
  }
  choices.logprobs.resize(texts.size());
  return choices;
}

void score_all(const LmTask& task, const Runtime& runtime, const std::vector<Choices*>& questions,
               const std::function<void(size_t index)>& on_done) {
  const at::NoGradGuard no_gradients;
  const ops::Autocast autocast(runtime.autocast());
  const nn::Pass pass = runtime.pass(false);
  int64_t left = 0;
  for (const Choices* choices : questions) left += std::ssize(choices->endings);
  std::optional<models::SequenceCache> cache;
  std::vector<ChoiceRow> rows;
  size_t reported = 0;
  const auto flush = [&](size_t complete) {
    if (!rows.empty()) score_rows(task.model(), pass, *cache, std::exchange(rows, {}));
    while (reported < complete) on_done(reported++);
  };
  for (size_t index = 0; index < questions.size(); ++index) {
    auto& [shared, endings, logprobs] = *questions[index];
    const int64_t length = std::ssize(shared) + std::ssize(std::ranges::max(endings, {}, &std::vector<int32_t>::size));
    const int64_t wanted = std::min(usual_batch_size(runtime.device()), left);
    if (!cache || length > cache->capacity() || (cache->rows() < wanted && length * kMuchShorter < cache->capacity())) {
      flush(index);
      cache.reset();
      const int64_t capacity = length + length / 2;
      const int64_t most =
          std::clamp<int64_t>(kCachedTokensPerRow * usual_batch_size(runtime.device()) / capacity, 1, wanted);
      cache.emplace(task.model(), pass, models::SequenceCache::rows_that_fit(task.model(), pass, capacity, most),
                    capacity);
    }
    for (size_t choice = 0; choice < endings.size(); ++choice, --left) {
      if (std::ssize(rows) == cache->rows()) flush(index);
      std::vector<int32_t>& tokens = rows.emplace_back(ChoiceRow{shared, endings[choice], &logprobs[choice]}).tokens;
      tokens.insert(tokens.end(), endings[choice].begin(), endings[choice].end() - 1);
    }
  }
  flush(questions.size());
}

}  // namespace keel::tasks::lm
