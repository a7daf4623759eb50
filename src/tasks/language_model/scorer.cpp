#include "tasks/language_model/scorer.hpp"

#include <ATen/ATen.h>

#include "tasks/language_model/completion.hpp"

namespace keel::tasks::lm {
namespace {

constexpr int64_t kPassTokens = 2048;
constexpr int64_t kPromptTokensAtOnce = 8192;  // This bounds the activations.

/// However short it is, a pass takes about as long as this many tokens do.
int64_t tokens_worth_a_pass(c10::Device device) { return device.is_cuda() ? 1024 : 16; }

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

Scorer::Scorer(const LmTask& task, const Runtime& runtime)
    : model_(task.model()),
      pass_(runtime.pass(false)),
      pass_tokens_(task.config().model.positions > 0 ? std::min(task.config().model.positions, kPassTokens)
                                                     : kPassTokens),
      autocast_(runtime.autocast()) {}

at::Tensor Scorer::on_device(const std::vector<int64_t>& values) const {
  return at::tensor(values).to(model_.device());
}

at::Tensor Scorer::logprobs_of(const at::Tensor& states, const std::vector<int64_t>& labels) const {
  return -model_.losses(states, on_device(labels), pass_).to(at::kCPU, at::kDouble);
}

// A prompt runs once, unless it is so short that repeating it in a packed pass is faster.
void Scorer::add(Choices& choices) {
  const int64_t passes = 1 + std::ranges::count_if(choices.endings, [](const auto& ids) { return ids.size() > 1; });
  const int64_t repeated = (std::ssize(choices.endings) - 1) * std::ssize(choices.shared);
  if (repeated > passes * tokens_worth_a_pass(model_.device())) return score_from_cache(choices);
  for (size_t index = 0; index < choices.endings.size(); ++index) {
    const int64_t tokens = std::ssize(choices.shared) + std::ssize(choices.endings[index]) - 1;
    if (packed_tokens_ + tokens > pass_tokens_) flush();
    packed_.push_back({&choices, index});
    packed_tokens_ += tokens;
  }
}

void Scorer::flush() {
  if (packed_.empty()) return;
  std::vector<int64_t> inputs;
  std::vector<int64_t> ends{0};  // With an empty first document, a single choice takes the same kernels as several.
  std::vector<int64_t> scored;
  std::vector<int64_t> labels;
  for (const auto& [choices, index] : packed_) {
    inputs.insert(inputs.end(), choices->shared.begin(), choices->shared.end());
    for (const int32_t id : choices->endings[index]) {
      scored.push_back(std::ssize(inputs) - 1);
      labels.push_back(id);
      inputs.push_back(id);
    }
    inputs.pop_back();
    ends.push_back(std::ssize(inputs));
  }
  const at::Tensor states = model_.states(on_device(inputs).unsqueeze(0),
                                          ops::Documents::packed(on_device(ends).unsqueeze(0), ends.back()), pass_);
  const at::Tensor logprobs = logprobs_of(states.index_select(0, on_device(scored)), labels);
  const double* next = logprobs.const_data_ptr<double>();
  for (const auto& [choices, index] : std::exchange(packed_, {})) {
    for (size_t i = 0; i < choices->endings[index].size(); ++i) choices->logprobs[index] += *next++;
  }
  packed_tokens_ = 0;
}

void Scorer::score_from_cache(Choices& choices) const {
  const int64_t shared = std::ssize(choices.shared);
  const int64_t longest = std::ssize(std::ranges::max(choices.endings, {}, &std::vector<int32_t>::size));
  nn::KvCache cache = model_.decoder().make_cache(1, shared + longest, pass_);
  at::Tensor last;
  for (const at::Tensor& part : on_device({choices.shared.begin(), choices.shared.end()}).split(kPromptTokensAtOnce))
    last = model_.extend(part.unsqueeze(0), cache, pass_).slice(0, -1);
  for (size_t index = 0; index < choices.endings.size(); ++index) {
    const std::vector<int32_t>& ids = choices.endings[index];
    ops::Tensors states{last};
    if (ids.size() > 1) {
      cache.set_length(shared);
      states.push_back(model_.extend(on_device({ids.begin(), ids.end() - 1}).unsqueeze(0), cache, pass_));
    }
    choices.logprobs[index] = logprobs_of(at::cat(states), {ids.begin(), ids.end()}).sum().item<double>();
  }
}

}  // namespace keel::tasks::lm
