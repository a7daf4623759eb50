#pragma once

#include <memory>

#include "train/step.hpp"

namespace keel::train {

/// Feeds steps to the device and collects their results, one step behind on a GPU so that it never idles.
///
/// A batch travels as one block into static buffers. The first step of each batch layout runs eagerly, as a real step
/// that also warms up the libraries; the second is captured, and from then on a step is one graph launch.
class StepQueue : NonCopyable {
 public:
  explicit StepQueue(Step& step);
  ~StepQueue();

  /// Needs !is_full().
  void submit(int64_t step, const nn::Batch& host_batch);

  [[nodiscard]] bool is_full() const;
  [[nodiscard]] bool is_empty() const;

  /// Waits for the oldest step.
  StepResult take();

  /// After the GPU has failed: the results that had reached the host. It makes no call to CUDA, and the queue then
  /// never frees what it holds there, since that would fail too.
  std::vector<StepResult> salvage();

  /// Drops the graph and its memory; the next step starts over as the first of its layout.
  void reset();
  /// Whether a step has run eagerly, so that the next is a graph.
  [[nodiscard]] bool wants_graph() const;
  void stop_using_graphs();

  [[nodiscard]] int64_t graph_replays() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace keel::train
