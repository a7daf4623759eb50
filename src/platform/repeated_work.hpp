#pragma once

#include <map>

#include "platform/gpu.hpp"

namespace keel::gpu {

/// Work that is the same at every call. The first call runs it eagerly, which also warms up the libraries. The second
/// captures it, and from then on it is one launch of a graph.
class RepeatedWork {
 public:
  explicit RepeatedWork(bool uses_graph) : uses_graph_(uses_graph) {}

  /// `before` runs after any capture, and before the work is launched. Each `variant` of the work gets a graph of its
  /// own. They share their memory, so a result lasts only until the next call.
  void run(const std::function<void()>& work, const std::function<void()>& before = {}, int64_t variant = 0) {
    if (wants_graph() && !graphs_.contains(variant))
      graphs_.emplace(variant, std::make_unique<Graph>(work, is_graph() ? graphs_.begin()->second.get() : nullptr));
    if (before) before();
    is_graph() ? graphs_.at(variant)->replay() : work();
    is_warm_ = true;
  }

  [[nodiscard]] bool is_graph() const { return !graphs_.empty(); }
  /// Whether the next call replays or captures a graph.
  [[nodiscard]] bool wants_graph() const { return uses_graph_ && is_warm_; }
  /// Drops the graphs and their memory, and starts over.
  void reset() { *this = RepeatedWork(uses_graph_); }

 private:
  bool uses_graph_;
  bool is_warm_ = false;
  std::map<int64_t, std::unique_ptr<Graph>> graphs_;
};

}  // namespace keel::gpu
