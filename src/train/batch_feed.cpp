#include "train/batch_feed.hpp"

#include "platform/phase.hpp"
#include "train/recovery.hpp"

namespace keel::train {

nn::Batch BatchFeed::fetch(int64_t step, int64_t last) {
  s_.watchdog.enter(step, Stage::reading);
  const platform::Phase phase("reading data");
  const auto build = [this, rollbacks = s_.progress.rollbacks](int64_t of_step) {
    if (s_.training.replayed_batch.rows > 0 && of_step >= s_.training.replayed_step) return s_.training.replayed_batch;
    nn::Batch batch = s_.step.host_batch(of_step, rollbacks);
    s_.injector.corrupt(batch_number(rollbacks, of_step), batch);
    return batch;
  };
  nn::Batch batch = next_.empty() ? build(step) : next_.front().get();
  if (!next_.empty()) next_.pop_front();
  const int64_t ahead = std::min<int64_t>(s_.step.runtime().device().is_cuda() ? 3 : 1, last - step);
  while (std::ssize(next_) < ahead)
    next_.push_back(std::async(std::launch::async, build, step + 1 + std::ssize(next_)));
  return batch;
}

}  // namespace keel::train
