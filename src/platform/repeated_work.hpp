#pragma once

#include "platform/gpu.hpp"

namespace keel::gpu {

/// Work that is the same at every call. The first call runs it eagerly, which also warms up the libraries. The second
/// captures it, and from then on it is one launch of a graph.
class RepeatedWork {
 public:
  explicit RepeatedWork(bool uses_graph) : uses_graph_(uses_graph) {}

  /// `before` runs after any capture, and before the work is launched.
  void run(const std::function<void()>& work, const std::function<void()>& before = {}) {
    if (uses_graph_ && is_warm_ && !graph_) graph_ = std::make_unique<Graph>(work);
    if (before) before();
    graph_ ? graph_->replay() : work();
    is_warm_ = true;
  }

  [[nodiscard]] bool is_graph() const { return graph_ != nullptr; }
  /// Drops the graph and its memory, and starts over.
  void reset() { *this = RepeatedWork(uses_graph_); }

 private:
  bool uses_graph_;
  bool is_warm_ = false;
  std::unique_ptr<Graph> graph_;
};

}  // namespace keel::gpu
