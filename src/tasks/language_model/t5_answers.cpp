#include "tasks/language_model/t5_answers.hpp"

#include <ATen/ATen.h>

#include "core/random.hpp"

namespace keel::tasks::lm {
namespace {

/// Of a batch's rows together: the squares of their padded lengths, which is what attention's bias takes.
constexpr int64_t kMostScores = int64_t{1} << 22;

/// How many of the `left` rows run at once. `length` is that of each.
size_t rows_at_once(size_t left, int64_t most, const std::function<size_t(size_t)>& length) {
  size_t count = 1;
  for (size_t longest = length(0); count < left && std::cmp_less(count, most); ++count) {
    longest = std::max(longest, length(count));
    if (std::cmp_greater((count + 1) * longest * longest, kMostScores)) break;
  }
  return count;
}

std::vector<Completion> answer_together(const Answerer& answerer, std::span<const Prompt> prompts) {
  const T5Task& task = answerer.task;
  const nn::Pass pass = answerer.runtime.pass(false);
  std::vector<Example> examples;
  for (const Prompt& prompt : prompts) examples.push_back({prompt.ids});
  const nn::Batch batch = padded_batch(examples).to(answerer.runtime.device());
  const models::T5::Encoded encoded = task.model().encode(batch.at("inputs"), batch.at("input_segments"), pass);

  std::vector<Completion> completions(prompts.size());
  std::vector<bool> is_done(prompts.size());
  models::T5::Past past;
  at::Tensor texts = batch.at("inputs").new_full({batch.rows, 1}, models::T5Config::kStartToken);
  for (uint64_t step = 0; std::ranges::count(is_done, false) > 0; ++step) {
    const at::Tensor inputs = answerer.use_cache ? texts.slice(1, -1).contiguous() : texts;
    const at::Tensor states =
        task.model().decode(encoded, inputs, at::ones_like(inputs), pass, answerer.use_cache ? &past : nullptr);
    const at::Tensor logits = task.model().head()(states.unflatten(0, inputs.sizes()).select(1, -1).contiguous(), pass);
    if (!logits.isfinite().all().item<bool>())
      throw GuardError("the model's logits are not finite; keel eval or --no-amp may show why");
    std::vector<float> uniform;
    for (const Prompt& prompt : prompts) uniform.push_back(Random({prompt.seed, step}).uniform());
    const at::Tensor scores = ops::penalize_repeats(logits, texts, answerer.sampling.repetition_penalty);
    const at::Tensor drawn =
        ops::draw(scores, at::tensor(uniform).to(logits.device()), answerer.sampling, pass.backend).tokens;
    texts = at::cat({texts, drawn.unsqueeze(1)}, 1);

    const at::Tensor on_host = drawn.cpu();
    for (size_t row = 0; row < prompts.size(); ++row) {
      if (is_done[row]) continue;
      const auto token = static_cast<int32_t>(on_host.const_data_ptr<int64_t>()[row]);
      std::vector<int32_t>& answer = examples[row].answer;
      if (token > models::T5Config::kEndToken) answer.push_back(token);
      Completion& own = completions[row];
      own.text = task.tokenizer().decode(answer);
      own.stopped = token == models::T5Config::kEndToken ||
                    std::ranges::any_of(answerer.stop_texts, [&](const std::string& text) {
                      return own.text.find(text) != std::string::npos;
                    });
      is_done[row] = own.stopped || std::cmp_greater_equal(step + 1, prompts[row].new_tokens);
    }
  }
  return completions;
}

}  // namespace

void Answerer::answer_all(const std::vector<Prompt>& prompts, std::optional<int64_t> batch_size,
                          const std::function<void(size_t index, const Completion&)>& on_done) const {
  const at::NoGradGuard no_gradients;
  const ops::Autocast autocast(runtime.autocast());
  for (size_t first = 0; first < prompts.size();) {
    const size_t count = rows_at_once(prompts.size() - first, batch_size.value_or(usual_batch_size(runtime.device())),
                                      [&](size_t i) { return prompts[first + i].ids.size(); });
    for (const Completion& completion : answer_together(*this, std::span(prompts).subspan(first, count)))
      on_done(first++, completion);
  }
}

Choices choices_of(const std::string& prompt, const Strings& texts, const T5Task& task, const std::string& place) {
  Choices choices{task.ids(prompt, place + ": the prompt")};
  for (const std::string& text : texts) choices.endings.push_back(task.ids(text, place + ": a choice"));
  return choices;
}

void score_all(const T5Task& task, const Runtime& runtime, const std::vector<Choices*>& questions,
               const std::function<void(size_t index)>& on_done) {
  const at::NoGradGuard no_gradients;
  const ops::Autocast autocast(runtime.autocast());
  std::vector<Example> examples;
  for (const Choices* choices : questions) {
    for (const std::vector<int32_t>& ending : choices->endings) examples.push_back({choices->shared, ending});
  }
  size_t question = 0;
  for (std::span<const Example> left = examples; !left.empty();) {
    const size_t count = rows_at_once(left.size(), usual_batch_size(runtime.device()),
                                      [&](size_t i) { return std::max(left[i].prompt.size(), left[i].answer.size()); });
    const at::Tensor nats = task.losses(padded_batch(left.first(count)).to(runtime.device()), runtime.pass(false))
                                .sum(1, false, at::kDouble)
                                .cpu();
    for (const double own : std::span(nats.const_data_ptr<double>(), count)) {
      Choices& choices = *questions[question];
      choices.logprobs.push_back(-own);
      if (choices.logprobs.size() == choices.endings.size()) on_done(question++);
    }
    left = left.subspan(count);
  }
}

}  // namespace keel::tasks::lm
