#include "distributed/gradients.hpp"

#include <ATen/ATen.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/graph_task.h>

#include "nn/weight.hpp"
#include "ops/autograd.hpp"

namespace keel::distributed {

namespace {

constexpr size_t kShardedUnderWay = 2;

}  // namespace

Gradients::Gradients(ProcessGroup& group, std::vector<nn::Parameter> parameters, Buckets layout, bool defers)
    : group_(group),
      parameters_(std::move(parameters)),
      layout_(std::move(layout)),
      places_(parameters_.size()),
      buckets_(layout_.sizes.size()) {
  for (size_t i = 0; i < parameters_.size(); ++i) {
    // Activation checkpointing runs passes of its own within ours, whose results come here again.
    places_[i].hook = parameters_[i].value.register_hook([this, i](const at::Tensor& gradient) {
      return gradient.defined() && pass_ == torch::autograd::get_current_graph_task_id() ? receive(i, gradient)
                                                                                         : gradient;
    });
    if (defers && group_.world_size() == 1) deferrable_[parameters_[i].value.unsafeGetTensorImpl()] = i;
    if (parameters_[i].weight) parameters_[i].weight->borrow_gradient = [this, i] { return lend(i); };
  }
}

Gradients::~Gradients() {
  for (size_t i = 0; i < parameters_.size(); ++i) parameters_[i].value.remove_hook(places_[i].hook);
  for (nn::Weight* weight : nn::weights_of(parameters_)) weight->borrow_gradient = nullptr;
}

at::Tensor Gradients::view(size_t index) {
  const at::Tensor& value = parameters_[index].value;
  const auto [number, offset] = layout_.places[index];
  Bucket& bucket = buckets_[number];
  if (!bucket.values.defined()) {
    bucket.values = at::empty({layout_.sizes[number]}, value.options());
    if (group_.is_launched() && bucket.values.numel() > value.numel()) bucket.values.zero_();  // Padding is summed too.
  }
  const at::Tensor room = bucket.values.narrow(0, offset, value.numel());
  return (places_[index].is_narrow ? room.view(at::kBFloat16).narrow(0, 0, value.numel()) : room).view(value.sizes());
}

ops::GradientSum Gradients::lend(size_t index) {
  if (!pass_ || std::exchange(places_[index].is_lent, true)) return {};
  places_[index].is_deferred |= places_[index].is_narrow;
  return {view(index), !starts_buckets_};
}

ops::DeferredGradients::Place Gradients::defer(const at::Tensor& parameter) {
  const auto found = deferrable_.find(parameter.unsafeGetTensorImpl());
  if (found == deferrable_.end()) return {};
  const ops::GradientSum sum = lend(found->second);
  places_[found->second].is_deferred |= sum.values.defined();
  return {sum, &places_[found->second].part_norms};
}

// Handing back the bucket's view lets autograd free the gradient.
at::Tensor Gradients::receive(size_t index, const at::Tensor& gradient) {
  const size_t number = layout_.places[index].bucket;
  Bucket& bucket = buckets_[number];
  const bool fills_it = gradient.defined() && gradient.is_contiguous() && gradient.numel() == layout_.sizes[number] &&
                        std::cmp_greater_equal(gradient.nbytes(), layout_.usual_bytes);
  if (fills_it && !places_[index].is_narrow && !bucket.values.defined()) bucket.values = gradient.view({-1});
  at::Tensor place = view(index);
  if (!gradient.defined()) {
    if (starts_buckets_ && !places_[index].is_deferred) place.zero_();
  } else if (places_[index].is_deferred) {
    deferred_->flush();
    place.add_(gradient);
    places_[index].part_norms.reset();
  } else if (gradient.const_data_ptr() != place.const_data_ptr()) {
    if (places_[index].is_lent) {  // The weight is used twice, and autograd has added the parts.
      place.copy_(gradient);
    } else {
      arrived_.push_back(gradient);
      targets_.push_back(place);
      arrived_bytes_ += static_cast<int64_t>(gradient.nbytes());
    }
  }
  if (arrived_bytes_ >= layout_.usual_bytes) copy_in();
  --bucket.awaited;
  // In the same order on every rank, whichever fills first.
  for (; sends_buckets_ && sent_ < buckets_.size() && buckets_[sent_].awaited == 0; ++sent_) {
    if (group_.is_launched()) send(sent_);
  }
  if (gradient.defined() && places_[index].is_narrow) return gradient;
  // Autograd keeps the result to the end of the pass.
  return layout_.are_sharded ? place.new_empty({}).expand_as(place) : place;
}

void Gradients::send(size_t index) {
  if (deferred_) deferred_->flush();
  copy_in();
  const at::Tensor& values = buckets_[index].values;
  own_sums_.push_back(values.sum());
  if (!layout_.are_sharded) return sending_.push_back({index, {}, group_.start_all_reduce(values)});
  await_sending(kShardedUnderWay - 1);
  const at::Tensor own = at::empty_like(group_.own_part(values));
  sending_.push_back({index, own, group_.start_reduce_scatter(own, values)});
}

void Gradients::await_sending(size_t left) {
  for (; sending_.size() > left; sending_.pop_front()) {
    const auto& [index, own_part, wait] = sending_.front();
    wait();
    if (!layout_.are_sharded) continue;
    Bucket& bucket = buckets_[index];
    bucket.values.reset();
    bucket.own_part = bucket.own_part.defined() ? bucket.own_part.add_(own_part) : own_part;
  }
}

void Gradients::send_zeros() {
  for (size_t index = 0; index < buckets_.size(); ++index) {
    buckets_[index].values = at::zeros({layout_.sizes[index]}, parameters_.front().value.options());
    send(index);
  }
  await_sending(0);
}

void Gradients::copy_in() {
  if (!arrived_.empty())
    starts_buckets_ ? at::_foreach_copy_(targets_, arrived_) : at::_foreach_add_(targets_, arrived_);
  arrived_ = targets_ = {};
  arrived_bytes_ = 0;
}

ops::Tensors Gradients::backward(const at::Tensor& loss, const at::Tensor& scale, bool is_first, bool is_last) {
  if (is_first) clear();
  starts_buckets_ = is_first || layout_.are_sharded;
  sends_buckets_ = is_last || layout_.are_sharded;
  sent_ = 0;
  for (size_t i = 0; i < buckets_.size(); ++i) buckets_[i].awaited = layout_.members[i].size();
  for (size_t i = 0; i < places_.size(); ++i) {
    const auto& weight = parameters_[i].weight;
    places_[i] = {.hook = places_[i].hook,
                  .is_narrow = is_first && is_last && !group_.is_launched() && !deferrable_.empty() && weight &&
                               weight->fp8 && weight->copy().rows.defined()};
  }
  loss.register_hook([this](const at::Tensor&) { pass_ = torch::autograd::get_current_graph_task_id(); });
  if (!deferrable_.empty()) deferred_.emplace([this](const at::Tensor& parameter) { return defer(parameter); });
  const auto ended = c10::make_scope_exit([&] {
    pass_.reset();
    deferred_.reset();
  });
  ops::Tensors values;
  for (const nn::Parameter& parameter : parameters_) values.push_back(parameter.value);
  ops::Tensors found = ops::gradients({loss}, values, {scale});
  for (size_t i = 0; i < found.size(); ++i) {
    if (found[i].defined()) continue;
    const at::Tensor place = receive(i, found[i]);
    if (places_[i].is_deferred) found[i] = place;
  }
  if (deferred_) deferred_->flush();
  copy_in();
  await_sending(0);
  return found;
}

Gradients::Summed Gradients::finish() {
  if (sent_ != buckets_.size()) throw std::logic_error("the backward pass has left a bucket of gradients unsent");
  Summed summed{{}, own_sums_.empty() ? at::Tensor() : at::stack(own_sums_).isfinite().all()};
  if (layout_.are_sharded) {
    for (const Bucket& bucket : buckets_) summed.gradients.push_back(bucket.own_part);
  } else {
    for (size_t i = 0; i < parameters_.size(); ++i) {
      summed.gradients.push_back(view(i));
      summed.for_norms.push_back(places_[i].part_norms.defined() ? places_[i].part_norms : summed.gradients[i]);
    }
  }
  clear();
  return summed;
}

void Gradients::clear() {
  for (Bucket& bucket : buckets_) bucket = {};
  for (Place& place : places_) place.part_norms.reset();
  arrived_ = targets_ = own_sums_ = {};
  arrived_bytes_ = 0;
  sent_ = 0;
  sending_.clear();
}

}  // namespace keel::distributed
