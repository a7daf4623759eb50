#include "models/transformer/sequence_cache.hpp"

#include <ATen/ATen.h>

#include "platform/device.hpp"

namespace keel::models {
namespace {

constexpr int64_t kTokensAtOnce = 8192;  // This bounds the activations.
constexpr int64_t kWorthCopying = 16;

/// Wanted states have to be computed.
int64_t reusable(const SequenceCache::Fill& fill, std::span<const int32_t> known) {
  const std::span tokens = fill.tokens.first(fill.tokens.size() - fill.states);
  return std::ranges::mismatch(tokens, known).in1 - tokens.begin();
}

}  // namespace

SequenceCache::SequenceCache(const CausalLm& model, const nn::Pass& pass, int64_t rows, int64_t capacity)
    : model_(model), pass_(pass), cache_(model.decoder().make_cache(rows, capacity, pass)), held_(rows) {}

int64_t SequenceCache::rows_that_fit(const CausalLm& model, const nn::Pass& pass, int64_t capacity, int64_t most) {
  const gpu::Memory memory = platform::memory(model.device(), true);
  const int64_t row_bytes = model.decoder().make_cache(1, capacity, pass, at::kMeta).bytes();
  return std::clamp<int64_t>((memory.capacity - memory.allocated) / 2 / row_bytes, 1, most);
}

SequenceCache::Source SequenceCache::best_source(const Fill& fill) const {
  const Source own{fill.row, reusable(fill, held_.at(fill.row))};
  Source best = own;
  for (int64_t row = 0; row < rows() && best.tokens < std::ssize(fill.tokens) - fill.states; ++row) {
    if (const int64_t tokens = reusable(fill, held_[row]); tokens > best.tokens) best = {row, tokens};
  }
  return best.tokens >= own.tokens + kWorthCopying ? best : own;
}

at::Tensor SequenceCache::fill(const std::vector<Fill>& fills) {
  const at::NoGradGuard no_gradients;
  std::vector<Job> jobs;
  std::vector<Job*> waiting;
  jobs.reserve(fills.size());
  for (const Fill& fill : fills) {
    require(std::ssize(fill.tokens) <= capacity(), "the key/value cache holds ", capacity(), " tokens, not ",
            fill.tokens.size());
    waiting.push_back(&jobs.emplace_back(Job{fill}));
  }
  // A text waits for the next round if it can then copy from the one before it.
  while (!waiting.empty()) {
    std::vector<Job*> now;
    std::span<const int32_t> previous;
    for (Job* job : std::exchange(waiting, {})) {
      job->source = best_source(job->fill);
      const int64_t shared = reusable(job->fill, std::exchange(previous, job->fill.tokens));
      (shared >= job->source.tokens + kWorthCopying ? waiting : now).push_back(job);
    }
    reuse(now);
    while (compute_some(now)) continue;
  }
  ops::Tensors states;
  for (const Job& job : jobs) states.insert(states.end(), job.states.begin(), job.states.end());
  return states.empty() ? at::Tensor() : at::cat(states);
}

void SequenceCache::reuse(const std::vector<Job*>& jobs) {
  std::vector<int64_t> from;
  std::vector<int64_t> to;
  int64_t longest = 0;
  for (const Job* job : jobs) {
    const auto [row, tokens] = job->source;
    held_[job->fill.row].assign(job->fill.tokens.begin(), job->fill.tokens.begin() + tokens);
    if (row == job->fill.row) continue;
    from.push_back(row);
    to.push_back(job->fill.row);
    longest = std::max(longest, tokens);
  }
  if (longest > 0) cache_.copy(at::tensor(from).to(model_.device()), at::tensor(to).to(model_.device()), longest);
}

bool SequenceCache::compute_some(const std::vector<Job*>& jobs) {
  std::vector<Job*> job_of(rows());
  for (Job* job : jobs) job_of[job->fill.row] = job;
  std::vector<int64_t> inputs;
  std::vector<int64_t> lengths(rows());
  std::vector<int32_t> positions;
  for (int64_t row = 0; row < rows(); ++row) {
    std::vector<int32_t>& held = held_[row];
    positions.push_back(static_cast<int32_t>(held.size()));
    if (job_of[row] == nullptr) continue;
    const std::span rest = job_of[row]->fill.tokens.subspan(held.size());
    lengths[row] = std::min(std::ssize(rest), kTokensAtOnce - std::ssize(inputs));
    inputs.insert(inputs.end(), rest.begin(), rest.begin() + lengths[row]);
    held.insert(held.end(), rest.begin(), rest.begin() + lengths[row]);
  }
  if (inputs.empty()) return false;
  computed_ += std::ssize(inputs);
  const c10::Device device = model_.device();
  const at::Tensor states =
      model_.states(at::tensor(inputs).to(device),
                    ops::Documents::cached(lengths, at::tensor(positions).to(device), capacity()), pass_, &cache_);
  for (int64_t row = 0, end = 0; row < rows(); ++row) {
    if (lengths[row] == 0) continue;
    end += lengths[row];
    const Fill& fill = job_of[row]->fill;
    const int64_t wanted = std::min(fill.states - (std::ssize(fill.tokens) - std::ssize(held_[row])), lengths[row]);
    if (wanted > 0) job_of[row]->states.push_back(states.slice(0, end - wanted, end));
  }
  return true;
}

at::Tensor SequenceCache::step(const at::Tensor& tokens, const at::Tensor& positions) const {
  return model_.states(tokens, ops::Documents::cached(rows(), 1, positions, capacity()), pass_, &cache_);
}

}  // namespace keel::models
