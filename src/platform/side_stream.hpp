#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/Stream.h>

#include <functional>

#include "core/non_copyable.hpp"

namespace keel::gpu {

/// A second stream, for work that the current one need not wait for. In a graph that is a parallel branch.
/// Its kernels take precedence.
class SideStream : NonCopyable {
 public:
  /// Without a GPU, all work runs at once.
  explicit SideStream(c10::Device device);
  static SideStream& none();

  /// `work` starts after all that was issued before. Until join(), nothing else may touch its results or write to the
  /// tensors that it has `used`, which are kept alive.
  void run(const std::function<void()>& work, const std::vector<at::Tensor>& used);
  /// Makes the current stream wait for that work.
  void join();

 private:
  std::optional<c10::Stream> stream_;
  bool is_busy_ = false;
  std::vector<at::Tensor> kept_;
};

}  // namespace keel::gpu
