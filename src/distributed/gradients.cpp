#include "distributed/gradients.hpp"

#include <ATen/ATen.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/graph_task.h>

#include "nn/weight.hpp"
#include "ops/autograd.hpp"

namespace keel::distributed {

Gradients::Gradients(ProcessGroup& group, std::vector<nn::Parameter> parameters, int64_t bucket_bytes)
    : group_(group), parameters_(std::move(parameters)), bucket_bytes_(bucket_bytes), places_(parameters_.size()) {
  for (size_t i = parameters_.size(); i-- > 0;) {
    const at::Tensor& value = parameters_[i].value;
    if (buckets_.empty() || std::max(buckets_.back().size, value.numel()) * value.element_size() >= bucket_bytes)
      buckets_.emplace_back();
    Bucket& bucket = buckets_.back();
    const int64_t offset = (bucket.size + 63) / 64 * 64;  // The optimizer is slower on tensors that are not aligned.
    bucket.size = offset + value.numel();
    ++bucket.parameters;
    // Activation checkpointing runs passes of its own within ours, whose results come here again.
    places_[i] = {buckets_.size() - 1, offset, value.register_hook([this, i](const at::Tensor& gradient) {
                    return gradient.defined() && pass_ == torch::autograd::get_current_graph_task_id()
                               ? receive(i, gradient)
                               : gradient;
                  })};
    if (parameters_[i].weight) parameters_[i].weight->borrow_gradient = [this, i] { return lend(i); };
  }
}

Gradients::~Gradients() {
  for (size_t i = 0; i < parameters_.size(); ++i) parameters_[i].value.remove_hook(places_[i].hook);
  for (nn::Weight* weight : nn::weights_of(parameters_)) weight->borrow_gradient = nullptr;
}

at::Tensor Gradients::view(size_t index) {
  const at::Tensor& value = parameters_[index].value;
  Bucket& bucket = buckets_[places_[index].bucket];
  if (!bucket.values.defined()) {
    bucket.values = at::empty({bucket.size}, value.options());
    if (group_.is_launched() && bucket.parameters > 1) bucket.values.zero_();  // The padding is summed too.
  }
  return bucket.values.narrow(0, places_[index].offset, value.numel()).view(value.sizes());
}

ops::GradientSum Gradients::lend(size_t index) {
  if (!pass_ || std::exchange(places_[index].is_lent, true)) return {};
  return {view(index), !is_first_};
}

// Handing back the bucket's view lets autograd free the gradient.
at::Tensor Gradients::receive(size_t index, const at::Tensor& gradient) {
  Bucket& bucket = buckets_[places_[index].bucket];
  const bool fills_it =
      gradient.defined() && gradient.is_contiguous() && std::cmp_greater_equal(gradient.nbytes(), bucket_bytes_);
  if (fills_it && !bucket.values.defined()) bucket.values = gradient.view({-1});
  at::Tensor place = view(index);
  if (!gradient.defined()) {
    if (is_first_) place.zero_();
  } else if (gradient.const_data_ptr() != place.const_data_ptr()) {
    if (places_[index].is_lent) {  // The weight is used twice, and autograd has added the parts.
      place.copy_(gradient);
    } else {
      arrived_.push_back(gradient);
      targets_.push_back(place);
      arrived_bytes_ += static_cast<int64_t>(gradient.nbytes());
    }
  }
  if (arrived_bytes_ >= bucket_bytes_) copy_in();
  --bucket.awaited;
  // In the same order on every rank, whichever fills first.
  for (; is_last_ && sent_ < buckets_.size() && buckets_[sent_].awaited == 0; ++sent_) {
    if (!group_.is_launched()) continue;
    copy_in();
    own_sums_.push_back(buckets_[sent_].values.sum());
    waits_.push_back(group_.start_all_reduce(buckets_[sent_].values));
  }
  return place;
}

void Gradients::copy_in() {
  if (!arrived_.empty()) is_first_ ? at::_foreach_copy_(targets_, arrived_) : at::_foreach_add_(targets_, arrived_);
  arrived_ = targets_ = {};
  arrived_bytes_ = 0;
}

ops::Tensors Gradients::backward(const at::Tensor& loss, const at::Tensor& scale, bool is_first, bool is_last) {
  if (is_first) clear();
  is_first_ = is_first;
  is_last_ = is_last;
  for (Bucket& bucket : buckets_) bucket.awaited = bucket.parameters;
  for (Place& place : places_) place.is_lent = false;
  loss.register_hook([this](const at::Tensor&) { pass_ = torch::autograd::get_current_graph_task_id(); });
  const auto ended = c10::make_scope_exit([&] { pass_.reset(); });
  ops::Tensors values;
  for (const nn::Parameter& parameter : parameters_) values.push_back(parameter.value);
  ops::Tensors found = ops::gradients({loss}, values, {scale});
  for (size_t i = 0; i < found.size(); ++i) {
    if (!found[i].defined()) receive(i, found[i]);
  }
  copy_in();
  return found;
}

Gradients::Summed Gradients::finish() {
  if (sent_ != buckets_.size()) throw std::logic_error("the backward pass has left a bucket of gradients unsent");
  for (const auto& wait : waits_) wait();
  Summed summed{{}, own_sums_.empty() ? at::Tensor() : at::stack(own_sums_).isfinite().all()};
  for (size_t i = 0; i < parameters_.size(); ++i) summed.gradients.push_back(view(i));
  clear();
  return summed;
}

void Gradients::clear() {
  for (Bucket& bucket : buckets_) bucket.values.reset();
  arrived_ = targets_ = own_sums_ = {};
  arrived_bytes_ = 0;
  sent_ = 0;
  waits_.clear();
}

}  // namespace keel::distributed
