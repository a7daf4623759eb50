#include "models/transformer/generation.hpp"

#include <ATen/ATen.h>

#include "core/error.hpp"
#include "core/random.hpp"

namespace keel::models {
namespace {

constexpr int64_t kPrefillTokens = 8192;  // At a time, which bounds the activations.

}  // namespace

Generator::Generator(const CausalLm& model, const Runtime& runtime, const nn::SamplingOptions& sampling,
                     int64_t capacity, bool use_cache, int64_t rows)
    : model_(model),
      pass_(runtime.pass(false)),
      step_(runtime.uses_graphs()),
      sampling_(sampling),
      autocast_(runtime.autocast()),
      uniform_(at::empty({rows, capacity}, model.device())),
      tokens_(at::empty({rows, capacity}, at::dtype(at::kLong).device(model.device()))),
      last_(at::zeros({rows, 1}, tokens_.options())),
      outcome_(at::zeros({rows}, tokens_.options())),
      not_finite_(at::full({}, -1, tokens_.options())) {
  if (use_cache) cache_ = model.decoder().make_cache(rows, capacity, pass_);
  if (sampling.repetition_penalty == 1) return;
  earlier_ = at::empty_like(tokens_);
  columns_ = at::arange(capacity, tokens_.options());
}

void Generator::start_batch(const std::vector<Sequence>& sequences) {
  const int64_t rows = tokens_.size(0);
  const int64_t capacity = tokens_.size(1);
  require(std::ssize(sequences) == rows, "expected ", rows, " prompts, found ", sequences.size());
  const at::NoGradGuard no_gradients;
  std::vector<float> numbers(rows * capacity);
  std::vector<int64_t> tokens(rows * capacity, -1);
  length_ = capacity;
  for (int64_t row = 0; row < rows; ++row) {
    const auto& [prompt, seed] = sequences[row];
    require(!prompt.empty() && std::ssize(prompt) < capacity, "expected a prompt of 1 to ", capacity - 1,
            " tokens, found ", prompt.size());
    std::ranges::copy(prompt, tokens.begin() + row * capacity);
    Random random{seed};
    std::generate_n(numbers.begin() + row * capacity, capacity, [&] { return random.uniform(); });
    length_ = std::min<int64_t>(length_, std::ssize(prompt));
  }
  uniform_.copy_(at::tensor(numbers).view_as(uniform_));
  tokens_.copy_(at::tensor(tokens).view_as(tokens_));
  if (earlier_.defined()) at::where_out(earlier_, tokens_ >= 0, tokens_, tokens_.narrow(1, 0, 1));
  if (!cache_) return;

  // All but the last token, which the first step feeds like any other.
  cache_->set_length(0);
  last_.copy_(tokens_.narrow(1, length_ - 1, 1));
  const at::Tensor before = tokens_.slice(1, 0, length_ - 1);
  const int64_t stride = std::max<int64_t>(kPrefillTokens / rows, 1);
  for (int64_t first = 0; first < before.size(1); first += stride)
    std::ignore = model_.extend(before.slice(1, first, first + stride), *cache_, pass_);
}

void Generator::draw(const at::Tensor& states, const at::Tensor& position) {
  const at::Tensor column = position.view({1}).to(at::kLong);
  const at::Tensor logits = model_.logits(states, pass_);
  const at::Tensor uniform = sampling_.temperature > 0 ? uniform_.index_select(1, column).squeeze(1) : at::Tensor();
  const at::Tensor given = tokens_.index_select(1, column);
  const at::Tensor scores =
      earlier_.defined() ? nn::penalize_repeats(logits, earlier_, sampling_.repetition_penalty) : logits;
  at::where_out(last_, given >= 0, given, nn::sample(scores, uniform, sampling_).unsqueeze(1));
  if (earlier_.defined()) earlier_.copy_(at::where(columns_ == column, last_, earlier_));
  if (!cache_) tokens_.index_copy_(1, column, last_);
  at::where_out(outcome_, logits.amax(1).mul_(0) == 0, last_.squeeze(1), not_finite_);  // Zero times infinity is NaN.
}

void Generator::cached_step() {
  const at::Tensor states = model_.extend(last_, *cache_, pass_);
  draw(states, cache_->position());
}

std::vector<int32_t> Generator::next_batch() {
  require(length_ < tokens_.size(1), "the sequence has reached its limit of ", tokens_.size(1), " tokens");
  const at::NoGradGuard no_gradients;
  if (!cache_) {
    const at::Tensor inputs = tokens_.slice(1, 0, length_);
    const at::Tensor states =
        model_.states(inputs, ops::Documents::plain(inputs.size(0), length_, model_.device()), pass_);
    draw(states.unflatten(0, inputs.sizes()).select(1, -1).contiguous(), at::full({}, length_, inputs.options()));
  } else {
    step_.run([&] { cached_step(); });
  }
  const at::Tensor outcome = outcome_.cpu();
  const std::span tokens(outcome.const_data_ptr<int64_t>(), outcome.numel());
  if (std::ranges::min(tokens) < 0)
    throw GuardError("the model's logits are not finite at position ", length_, "; keel eval or --no-amp may show why");
  ++length_;
  return {tokens.begin(), tokens.end()};
}

}  // namespace keel::models
