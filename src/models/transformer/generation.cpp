#include "models/transformer/generation.hpp"

#include <ATen/ATen.h>

#include "core/error.hpp"
#include "core/random.hpp"

namespace keel::models {

Generator::Generator(const CausalLm& model, const Runtime& runtime, const ops::SamplingOptions& sampling,
                     int64_t capacity, bool use_cache, int64_t rows)
    : model_(model),
      pass_(runtime.pass(false)),
      step_(runtime.uses_graphs() && use_cache),
      sampling_(sampling),
      autocast_(runtime.autocast()),
      texts_(rows, {0}),
      is_running_(rows),
      uniform_(at::zeros({rows, capacity}, model.device())),
      state_(at::empty({3, rows}, at::dtype(at::kInt).device(model.device()))),
      outcome_(at::zeros({rows}, state_.options().dtype(at::kLong))),
      not_finite_(at::full({}, -1, outcome_.options())) {
  if (use_cache) cache_.emplace(model, pass_, rows, capacity);
  if (sampling.repetition_penalty == 1) return;
  earlier_ = at::zeros({rows, capacity}, outcome_.options());
  columns_ = at::arange(capacity, outcome_.options());
}

void Generator::start(const std::vector<Sequence>& sequences) {
  std::vector<int64_t> started;
  std::vector<float> numbers;
  std::vector<int64_t> tokens;
  std::vector<SequenceCache::Fill> fills;
  for (const auto& [row, prompt, seed] : sequences) {
    require(!prompt.empty() && std::ssize(prompt) < capacity(), "expected a prompt of 1 to ", capacity() - 1,
            " tokens, found ", prompt.size());
    texts_.at(row).assign(prompt.begin(), prompt.end());
    is_running_[row] = 1;
    started.push_back(row);
    Random random{seed};
    std::generate_n(std::back_inserter(numbers), capacity(), [&] { return random.uniform(); });
    tokens.insert(tokens.end(), prompt.begin(), prompt.end());
    tokens.resize(numbers.size(), prompt.front());
    fills.push_back({row, prompt.first(prompt.size() - 1)});  // The first step feeds the last token like any other.
  }
  const at::Tensor places = at::tensor(started).to(model_.device());
  uniform_.index_copy_(0, places, at::tensor(numbers).view({-1, capacity()}).to(model_.device()));
  if (earlier_.defined())
    earlier_.index_copy_(0, places, at::tensor(tokens).view({-1, capacity()}).to(model_.device()));
  if (cache_) cache_->fill(fills);
  is_uploaded_ = false;
}

void Generator::stop(int64_t row) {
  is_running_.at(row) = 0;
  is_uploaded_ = false;
}

void Generator::upload() {
  std::vector<int32_t> state(3 * rows());
  for (int64_t row = 0; row < rows(); ++row) {
    state[row] = texts_[row].back();
    state[rows() + row] = static_cast<int32_t>(texts_[row].size() - 1);
    state[2 * rows() + row] = is_running_[row];
  }
  state_.copy_(at::tensor(state).view_as(state_));
  is_uploaded_ = true;
}

at::Tensor Generator::states_without_cache() const {
  ops::Tensors states;
  for (int64_t row = 0; row < rows(); ++row) {
    const at::Tensor inputs = at::tensor(texts_[row]).slice(0, is_running_[row] != 0 ? 0 : -1).to(model_.device());
    states.push_back(model_.states(inputs, ops::Documents::plain(1, inputs.size(0), model_.device()), pass_)[-1]);
  }
  return at::stack(states);
}

// A row that rests stays at its position, so what it writes there is never read.
void Generator::draw(const at::Tensor& states) {
  const at::Tensor positions = state_[1].add_(state_[2]).unsqueeze(1);
  const at::Tensor logits = model_.logits(states, pass_);
  const at::Tensor uniform =
      sampling_.temperature > 0 ? uniform_.gather(1, positions.to(at::kLong)).squeeze(1) : at::Tensor();
  const at::Tensor scores =
      earlier_.defined() ? ops::penalize_repeats(logits, earlier_, sampling_.repetition_penalty) : logits;
  const auto [drawn, is_finite] = ops::draw(scores, uniform, sampling_, pass_.backend);
  state_[0].copy_(drawn);
  if (earlier_.defined()) earlier_.copy_(at::where(columns_ == positions, drawn.unsqueeze(1), earlier_));
  at::where_out(outcome_, is_finite, drawn, not_finite_);
}

std::vector<int32_t> Generator::next_batch() {
  for (int64_t row = 0; row < rows(); ++row)
    require(is_running_[row] == 0 || std::ssize(texts_[row]) < capacity(), "the sequence has reached its limit of ",
            capacity(), " tokens");
  const at::NoGradGuard no_gradients;
  if (!is_uploaded_) upload();
  step_.run([&] { draw(cache_ ? cache_->step(state_[0], state_[1]) : states_without_cache()); });
  const at::Tensor outcome = outcome_.cpu();
  std::vector<int32_t> tokens(rows(), -1);
  for (int64_t row = 0; row < rows(); ++row) {
    if (is_running_[row] == 0) continue;
    std::vector<int32_t>& text = texts_[row];
    tokens[row] = static_cast<int32_t>(outcome.const_data_ptr<int64_t>()[row]);
    if (tokens[row] < 0)
      throw GuardError("the model's logits are not finite at position ", text.size(),
                       "; keel eval or --no-amp may show why");
    if (cache_) cache_->note(row, text.back());
    text.push_back(tokens[row]);
  }
  return tokens;
}

}  // namespace keel::models
