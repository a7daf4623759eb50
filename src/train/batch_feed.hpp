#pragma once

#include <deque>
#include <future>

#include "train/loop_state.hpp"

namespace keel::train {

/// Builds the next steps' batches on other threads. A GPU can take a small step faster than one thread builds it.
class BatchFeed {
 public:
  explicit BatchFeed(LoopState& state) : s_(state) {}

  /// The steps must follow each other up to `last`, unless clear() is called in between.
  nn::Batch fetch(int64_t step, int64_t last);
  void clear() { next_.clear(); }

 private:
  LoopState& s_;
  std::deque<std::future<nn::Batch>> next_;
};

}  // namespace keel::train
