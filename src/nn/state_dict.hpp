#pragma once

#include <map>
#include <string>
#include <vector>

#include "ops/backend.hpp"

namespace keel::nn {

using TensorMap = std::map<std::string, at::Tensor>;
using NamedTensors = std::vector<std::pair<std::string, at::Tensor>>;

/// A tensor that is read or computed only when it is needed, so that a model can pass through memory a tensor at a
/// time.
struct LazyTensor {
  /// read() gives `tensor` itself, not a copy.
  static LazyTensor of(const at::Tensor& tensor) {
    return {tensor.sizes().vec(), tensor.scalar_type(), [tensor] { return tensor; }};
  }

  [[nodiscard]] LazyTensor rows(int64_t first, int64_t count) const {
    LazyTensor part{shape, dtype, [=, whole = read] { return whole().narrow(0, first, count); }};
    part.shape.front() = count;
    return part;
  }

  std::vector<int64_t> shape;
  c10::ScalarType dtype;
  std::function<at::Tensor()> read;
};

struct LazyTensors : std::map<std::string, LazyTensor> {
  LazyTensors() = default;
  LazyTensors(const TensorMap& tensors);  // NOLINT(google-explicit-constructor): any tensor can be read lazily.

  [[nodiscard]] TensorMap read_all() const;
};

/// Throws an InputError if a name, shape or type differs. fp32, bf16 and fp16 convert into each other.
/// A target without rows is a buffer whose size depends on the data, and takes any number.
void require_same_tensors(const TensorMap& targets, const LazyTensors& stored, const std::string& source);

/// Makes that check, and then copies `stored` into `targets`.
void load_state_dict(const TensorMap& targets, const LazyTensors& stored, const std::string& source);

}  // namespace keel::nn
