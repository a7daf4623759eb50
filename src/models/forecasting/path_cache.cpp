#include "models/forecasting/path_cache.hpp"

#include <ATen/ATen.h>
#include <ATen/ScalarOps.h>

namespace keel::forecasting {

PathCache::PathCache(int64_t sequences, int64_t history, int64_t paths, int64_t capacity, c10::Device device)
    : sequences_(sequences),
      history_(history),
      paths_(paths),
      all_slots_(at::arange(capacity, at::dtype(at::kLong).device(device))),
      position_(at::zeros({}, all_slots_.options())) {}

void PathCache::keep_history(const std::string& layer, const ops::KeyValue& keys) {
  const auto keep = [&](const at::Tensor& fresh, at::Tensor& history, at::Tensor& own) {
    const at::Tensor heads_first = fresh.unflatten(0, {sequences_, history_}).transpose(1, 2);
    if (!history.defined()) {
      history = at::empty(heads_first.sizes(), fresh.options());
      own = at::empty({sequences_, fresh.size(1), paths_, all_slots_.size(0), fresh.size(2)}, fresh.options());
    }
    history.copy_(heads_first);
    own.zero_();  // Unseen values are multiplied by 0, and 0 * NaN is NaN.
  };
  ops::PathKeys& kept = layers_[layer];
  keep(keys.k, kept.history.k, kept.own.k);
  keep(keys.v, kept.history.v, kept.own.v);
}

PathCache::Slots PathCache::next(int64_t length) const {
  const at::Tensor index = all_slots_.narrow(0, 0, length) + position_;
  return {index, all_slots_ > index.unsqueeze(1)};
}

}  // namespace keel::forecasting
