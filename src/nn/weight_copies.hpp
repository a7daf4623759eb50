#pragma once

#include <map>

#include "ops/linear.hpp"

namespace keel::nn {

/// The 16-bit copies with which training multiplies. AdamW's kernel keeps them current, so no step has to cast its
/// weights. A weight whose version has risen is cast again. LibTorch raises it in nearly every in-place operation, but
/// not in collectives, nor in _foreach_zero_ on a GPU; call invalidate() after those.
class WeightCopies {
 public:
  /// Current, and made at the first call. It stays at the same address from then on, as a graph needs.
  ops::WeightCopy& of(const at::Tensor& weight, c10::ScalarType dtype);
  /// Null if nothing has asked for it. It may be stale.
  [[nodiscard]] ops::WeightCopy* find(const at::Tensor& weight);

  /// Casts the weights that have changed.
  void refresh();
  /// Takes all weights to have changed.
  void invalidate();

 private:
  struct Entry {
    [[nodiscard]] bool is_stale() const { return version != weight._version(); }

    at::Tensor weight;
    ops::WeightCopy copy;
    int64_t version = -1;
  };

  std::map<const c10::TensorImpl*, Entry> entries_;
};

}  // namespace keel::nn
