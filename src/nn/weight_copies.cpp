#include "nn/weight_copies.hpp"

#include <ATen/ATen.h>

namespace keel::nn {

ops::WeightCopy& WeightCopies::of(const at::Tensor& weight, c10::ScalarType dtype) {
  if (find(weight) == nullptr)
    entries_.emplace(weight.unsafeGetTensorImpl(), Entry{weight, {at::empty_like(weight, dtype)}});
  Entry& entry = entries_.at(weight.unsafeGetTensorImpl());
  if (entry.is_stale()) {
    entry.copy.narrow.copy_(weight.detach());
    entry.version = weight._version();
  }
  return entry.copy;
}

ops::WeightCopy* WeightCopies::find(const at::Tensor& weight) {
  const auto found = entries_.find(weight.unsafeGetTensorImpl());
  return found == entries_.end() ? nullptr : &found->second.copy;
}

void WeightCopies::refresh() {
  ops::Tensors copies;
  ops::Tensors weights;
  for (auto& [key, entry] : entries_) {
    if (!entry.is_stale()) continue;
    copies.push_back(entry.copy.narrow);
    weights.push_back(entry.weight.detach());
    entry.version = entry.weight._version();
  }
  if (!copies.empty()) at::_foreach_copy_(copies, weights);
}

void WeightCopies::invalidate() {
  for (auto& [key, entry] : entries_) entry.version = -1;
}

}  // namespace keel::nn
